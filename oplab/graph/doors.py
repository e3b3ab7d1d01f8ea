"""What a graph asks of later layers. The runtime fills these in, as it does the operators' dispatcher."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

run: Callable[..., Any]
steps: Callable[..., Any]
save: Callable[..., None]
