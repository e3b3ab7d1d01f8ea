"""`load`."""

from __future__ import annotations

import os
from typing import Any


def load(path: str | os.PathLike[str]) -> Any:
    """Opens a saved counterexample, graph or workspace. No code in a file is ever run."""
    from oplab import formats  # These load protobuf.
    from oplab.checker.report import saving
    from oplab.formats import files

    kind = files.read(path).kind if files.has_envelope(path) else "graph"
    return {"graph": formats.load_graph, "workspace": formats.load_workspace}.get(kind, saving.load)(path)
