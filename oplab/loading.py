"""`load`."""

from __future__ import annotations

import importlib.util
import os
from typing import Any

from oplab.errors import FormatError

_ONNX_START = b"\x08"
"""The tag of an ONNX model's first field, its version. No text starts with it."""


def load(path: str | os.PathLike[str]) -> Any:
    """Opens a saved counterexample, graph or workspace, or an ONNX model as a graph. No code in a file is ever run."""
    from oplab import formats  # These load protobuf.
    from oplab.checker.report import saving
    from oplab.formats import files

    if is_onnx(path):
        if not importlib.util.find_spec("onnx"):
            raise FormatError(f"{path} is an ONNX model, which needs onnx; install it with: pip install onnx")
        from oplab.importers.onnx.conversion import load_onnx

        return load_onnx(path)
    kind = files.read(path).kind if files.has_envelope(path) else "graph"
    return {"graph": formats.load_graph, "workspace": formats.load_workspace}.get(kind, saving.load)(path)


def is_onnx(path: str | os.PathLike[str]) -> bool:
    """By its first byte or, so that a damaged one is called what it is, by its name."""
    from oplab.formats import files

    with open(path, "rb") as file:
        start = file.read(1)
    return start == _ONNX_START or (
        os.fspath(path).lower().endswith(".onnx") and not (start and files.has_envelope(path))
    )
