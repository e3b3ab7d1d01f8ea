"""The module that an ONNX node came from, as PyTorch's two exporters record it."""

from __future__ import annotations

import ast

import onnx

_SCOPES, _CLASSES = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy"
_LONGEST = 10_000


def module_of(node: onnx.NodeProto) -> tuple[str, dict[str, str]]:
    """Its dotted name, and the classes of the modules around it where those are known."""
    notes = {entry.key: entry.value for entry in node.metadata_props}
    if scopes := _strings(notes.get(_SCOPES, ""))[:-1]:  # The last is the node's own name.
        classes = (name.rpartition(".")[2] for name in _strings(notes.get(_CLASSES, "")))
        return scopes[-1], dict(zip(scopes, classes, strict=False))
    return _from_path(str(node.name)), {}


def _strings(text: str) -> list[str]:
    try:
        found = ast.literal_eval(text) if 0 < len(text) <= _LONGEST else []
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return []
    return found if isinstance(found, list) and all(isinstance(each, str) for each in found) else []


def _from_path(name: str) -> str:
    """`/stages/stages.0/conv/Conv` is in `stages.0.conv`: a numbered child repeats the name of its container."""
    words: list[str] = []
    previous = ""
    for step in filter(None, name[:_LONGEST].split("/")[:-1]):
        words.append(step.removeprefix(f"{previous}."))
        previous = step
    return ".".join(words)
