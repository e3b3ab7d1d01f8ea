"""Tensors side by side, with cursors that move by mouse or keyboard. Only what is on screen is sent."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from oplab.views.base import Event, Panel, Surface
from oplab.views.markup import Html
from oplab.views.tensors import Group, Index, Tensor, groups_html, tensor_html


class TensorView(Surface):
    """Tensors of one shape share a cursor, so that they show the same elements.

    `on_pick(tensor, index)` is called when the user moves one. Errors show in `owner`.
    """

    def __init__(self, owner: Panel, on_pick: Callable[[Tensor, Index], None] | None = None) -> None:
        super().__init__()
        self._on_pick = on_pick
        self._groups: Sequence[Group] = ()
        self._tensors: list[Tensor] = []
        self._cursors: dict[tuple[int, ...], Index] = {}
        self._picked: Tensor | None = None
        self.on_event(owner.guarded(self._handle))

    def show_tensors(self, items: Sequence[Tensor | Html], picked: Tensor | None = None) -> None:
        """Markup among the tensors is shown as it is. The cursor is drawn on `picked`, and on every large tensor."""
        self.show_groups([("", items)], picked)

    def show_groups(self, groups: Sequence[Group], picked: Tensor | None = None) -> None:
        self._groups, self._picked = groups, picked
        self._tensors = [item for _, items in groups for item in items if isinstance(item, Tensor)]
        by_claim = sorted(self._tensors, key=lambda each: (each.focus is not None, each is picked))
        self._cursors = {each.array.shape: each.start for each in by_claim}
        self._draw()

    def cursor(self, tensor: Tensor) -> Index:
        return self._cursors[tensor.array.shape]

    def pick(self, tensor: Tensor, index: Sequence[int]) -> None:
        """Moves the cursor, keeping it inside the tensor."""
        shape = tensor.array.shape
        self._cursors[shape] = tuple(min(max(at, 0), size - 1) for at, size in zip(index, shape, strict=True))
        self._picked = tensor
        self._draw()
        if self._on_pick:
            self._on_pick(tensor, self._cursors[shape])

    def close(self) -> None:
        self._groups, self._tensors, self._picked = (), [], None
        super().close()

    def _draw(self) -> None:
        def card(tensor: Tensor) -> Html:
            return tensor_html(tensor, self.cursor(tensor), self._tensors.index(tensor), tensor is self._picked)

        self.show(groups_html(self._groups, card))

    def _handle(self, event: Event) -> None:
        key = int(event.get("tensor", len(self._tensors)))
        # An event may be meant for tensors that have been replaced since.
        if key >= len(self._tensors) or not (tensor := self._tensors[key]).array.size:
            return
        shape = tensor.array.shape
        index = list(self._cursors[shape])
        match event["act"]:
            case "pick":
                index = [int(each) for each in event["index"].split(",") if each]
            case "slice" if int(event["axis"]) < len(shape):
                index[int(event["axis"])] = int(float(event["value"] or 0))
            case "point" if shape:
                fractions = (event["y"], event["x"])[-len(shape) :]
                index[-2:] = [int(share * size) for share, size in zip(fractions, shape[-2:], strict=True)]
            case "move" if shape:
                row = np.ravel_multi_index(index[:-1], shape[:-1]) + event["down"] if len(shape) > 1 else 0
                rows = np.unravel_index(np.clip(row, 0, np.prod(shape[:-1], dtype=int) - 1), shape[:-1])
                index = [*map(int, rows), index[-1] + event["right"]]
        if len(index) == len(shape):
            self.pick(tensor, index)
