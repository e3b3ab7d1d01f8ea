"""Named arrays as a list, and the display of a workspace."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

import ipywidgets as widgets
import numpy as np

from oplab.runtime import Workspace
from oplab.types import TensorType, is_float
from oplab.views import variables
from oplab.views.base import Panel
from oplab.views.graph.canvas import VIEW_STYLE, Sheet
from oplab.views.graph.walk import flaw
from oplab.views.markup import Html, badge, join, standalone, tag
from oplab.views.tensor_view import TensorView
from oplab.views.tensors import Tensor

_BLOBS_LISTED = 200


def link(act: str, name: str, text: str | None = None) -> Html:
    return tag(
        "button.link", text or name, type="button", title=name, data_act=act, data_name=name, data_key=f"{act} {name}"
    )


def blob_table(blobs: Iterable[tuple[str, np.ndarray]], current: Collection[str] = ()) -> Html:
    rows = [
        tag(
            "tr.current" if name in current else "tr",
            tag("td", link("blob", name)),
            tag("td.faint", repr(TensorType.of(array))),
            tag("td.faint", _extent(array)),
        )
        for name, array in blobs
    ]
    return tag("table.blobs", rows)


def _extent(array: np.ndarray) -> str:
    if word := flaw(array):
        return badge(word, "wrong")
    if not array.size or not (is_float(array.dtype) or array.dtype.kind in "iu"):
        return ""
    return " to ".join(dict.fromkeys(f"{float(end):.3g}" for end in (array.min(), array.max())))


def tensor_of(name: str, array: np.ndarray) -> Tensor:
    """Opens on the first NaN or infinity, if there is one."""
    if not (word := flaw(array)):
        return Tensor(name, array)
    first = np.argmax(np.isnan(array) if word == "NaN" else np.isinf(array))
    return Tensor(name, array, focus=tuple(map(int, np.unravel_index(first, array.shape))))


class WorkspaceView(Panel):
    """The blobs, and the values of the one that is clicked, both as they are at that time."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self.workspace = workspace
        self._list, self._tensors = Sheet(), TensorView(self)
        self._list.on_event(self.guarded(lambda event: self.select(event["name"])))
        self.lay_out(widgets.HBox([self._list, self._tensors]).add_class("oplab-shelf"))
        self._show(next(iter(workspace), None))

    def select(self, name: str) -> None:
        self._show(name)
        self.show_line(f"{variables.name_of(self.workspace, 'workspace')}[{name!r}]")

    def static(self) -> tuple[str, Html]:
        return repr(self.workspace), join(tag("style", Html(VIEW_STYLE)), standalone(Html(self._list.html)))

    def _show(self, name: str | None) -> None:
        workspace, count = self.workspace, len(list(self.workspace))
        listed = ((each, np.asarray(workspace[each])) for each in islice(workspace, _BLOBS_LISTED))
        self._list.show(
            tag("div.heading", f"Workspace: {count or 'no'} blob{'s' * (count != 1)}"),
            blob_table(listed, [name or ""]),
            count > _BLOBS_LISTED and tag("div.faint", f"and {count - _BLOBS_LISTED:,} more"),
        )
        self._tensors.show_tensors([tensor_of(name, np.asarray(workspace[name]))] if name else [])


def workspace_bundle(workspace: Workspace) -> dict[str, Any]:
    return WorkspaceView(workspace)._repr_mimebundle_()
