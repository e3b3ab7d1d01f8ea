"""The gradient plots in a notebook, where a click chooses the entry to look at."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from oplab.checker.model.failure import unravel
from oplab.studies import MAP_STATUSES, Entry, GradientStudy
from oplab.views import plots, slopes, variables
from oplab.views.base import Event, Panel, Surface
from oplab.views.markup import Html, standalone, tag
from oplab.views.tensor_view import TensorView
from oplab.views.tensors import Index, Tensor


class GradientView(Panel):
    """Made by `oplab.views.gradients`. `entry` is the one being looked at."""

    def __init__(self, study: GradientStudy, source: str | None = None, where: str = "") -> None:
        """`source` is the code that makes this view, if it has no name of its own. `where` says of which example."""
        super().__init__()
        self._study, self._source, self._where = study, source, where and f" at {where}"
        self._owners: dict[Tensor, str] = {}
        self._overview, self._close_up, self._jacobians = Surface(), Surface(), Surface()
        self._tables = TensorView(self, on_pick=self._pick_in_table)
        self._overview.on_event(self.guarded(self._pick_in_plot))
        self.lay_out(self._overview, self._close_up, self._tables, self._jacobians)
        self._show(study.worst, *study.worst.members[0])
        self.guarded(lambda: self._jacobians.show(slopes.jacobians_html(study)))()

    def select(self, name: str, index: Sequence[int] = ()) -> Entry:
        """Looks at one element of the input called `name`."""
        self._show(self._study.entry(name, index), name, tuple(index))
        return self.entry

    def figures(self) -> dict[str, Figure]:
        """What is on show, as new Matplotlib figures."""
        return plots.figures(self._study, self.entry)

    def close(self) -> None:
        with contextlib.suppress(AttributeError):  # a widget is closed again when it is collected
            del self._study, self._owners
        super().close()

    def static(self) -> tuple[str, Html]:
        markup = standalone(Html(self._overview.html), Html(self._close_up.html))
        return f"Gradient of {self._study.name}: {self.entry}", markup

    def _show(self, entry: Entry, name: str, index: Index) -> None:
        self.entry, study = entry, self._study
        title = tag(
            "div.headline",
            tag("b", f"Gradient of {study.name}{self._where}"),
            tag("span.faint", " · "),
            slopes.tally_html(study),
        )
        self._overview.show(title, slopes.overview_html(study, entry, live=True))
        self._close_up.show(slopes.close_up_html(study, entry))
        self._owners, groups, picked = {}, [], None
        for owner, claimed in study.gradients.items():
            focus = index if owner == name else None
            wrong = np.asarray(study.statuses(owner) == MAP_STATUSES.index("wrong"))
            tensors = [
                Tensor(owner, study.example.arrays[study.example.names.index(owner)], focus=focus, digits=4),
                Tensor(f"claimed gradient of {owner}", claimed, wrong, focus, digits=4),
            ]
            self._owners |= dict.fromkeys(tensors, owner)
            groups += tensors
            picked = tensors[1] if owner == name else picked
        self._tables.show_groups([("click an entry here or in the plots above", groups)], picked)

    def _chosen(self, name: str, index: Index) -> None:
        self.select(name, index)
        self.show_line(f"{variables.name_of(self, self._source or 'view')}.select({name!r}, {index})")

    def _pick_in_table(self, tensor: Tensor, index: Index) -> None:
        self._chosen(self._owners[tensor], index)

    def _pick_in_plot(self, event: Event) -> None:
        left, right, bottom, top = map(float, event["limits"].split(","))
        x, y = left + event["x"] * (right - left), top + event["y"] * (bottom - top)
        if event["act"] == "cell":
            name = self.entry.members[0][0]
            found = self._study.error_map(name)
            sides = zip((y, x), found.blocks.matrix, found.blocks.size, strict=True)
            block = tuple(min(max(round(at), 0), count - 1) // size for at, count, size in sides)
            self._chosen(name, unravel(found.places[block], self._study.gradients[name].shape))
        elif drawn := [each for each in self._study.entries if math.isfinite(each.error)]:
            gaps = [
                math.hypot((each.measured - x) / (right - left), (each.claimed - y) / (top - bottom)) for each in drawn
            ]
            self._chosen(*drawn[int(np.argmin(gaps))].members[0])
