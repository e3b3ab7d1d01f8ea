"""What a gradient rule may return besides a tensor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class SparseGradient:
    """A gradient that is zero but for some rows: `values[i]` is added to row `indices[i]`. Rows may repeat."""

    indices: Any
    values: Any
