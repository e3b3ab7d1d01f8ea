"""A drawing of a graph, or of the part of it around one node, that can be panned, zoomed, marked and clicked."""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

import anywidget
import traitlets

from oplab.errors import OplabError
from oplab.graph import Graph, Node, Value
from oplab.graph.folding import Folding
from oplab.graph.modules import Group, Part, nodes_of, outline
from oplab.views.base import Surface
from oplab.views.markup import STYLESHEET, Html, tag

NODES_DRAWN = 60
_EDGES_PER_NODE = 4
_LAYOUT_SECONDS = 8
_FILES = resources.files("oplab.views.graph")
_DRAWING_STYLE = _FILES.joinpath("drawing.css").read_text(encoding="utf-8")
VIEW_STYLE = _FILES.joinpath("view.css").read_text(encoding="utf-8")

Marks = Callable[[Part], tuple[list[str], str]]
"""A node's or a module's classes in `drawing.css`, and the words on its badge."""


class Sheet(Surface):
    """A surface with the styles of these views too."""

    _css = STYLESHEET + VIEW_STYLE


class Canvas(anywidget.AnyWidget):
    _esm = _FILES.joinpath("canvas.js").read_text(encoding="utf-8")
    _css = VIEW_STYLE + _DRAWING_STYLE
    svg = traitlets.Unicode().tag(sync=True)
    caption = traitlets.Unicode().tag(sync=True)
    marks = traitlets.Dict().tag(sync=True)
    badges = traitlets.Dict().tag(sync=True)
    focused = traitlets.Unicode().tag(sync=True)

    def __init__(self, limit: int = NODES_DRAWN) -> None:
        super().__init__()
        self.limit = limit
        self.folding = Folding(Graph())
        self.part = Graph()
        """What is drawn."""
        self.centre: str | None = None
        """The node whose neighbourhood is drawn, if not all of the graph is."""
        self._ids: dict[Part, str] = {}
        self._parts: Mapping[str, Part] = {}
        self._whole: Any = self.part

    def show(self, folding: Folding, around: Part | None, marks: Marks, title: str = "") -> None:
        """Lays the graph out again only for another folding, or if `around` is not in the picture."""
        anchor = around and folding.part_of[nodes_of(around)[-1]]
        with self.hold_sync():
            if folding is not self.folding or (anchor and anchor not in self._ids):
                self._lay_out(folding, anchor)
            marked = {id_: marks(part) for part, id_ in self._ids.items()}
            self.marks = {id_: " ".join(classes) for id_, (classes, _) in marked.items() if classes}
            self.badges = {id_: badge for id_, (_, badge) in marked.items() if badge}
            self.focused = self._ids.get(around, self._ids[anchor]) if around and anchor else ""
            noun = "boxes" if folding.groups else "nodes"
            extent = f"{len(self.part.nodes)} of {len(folding.parts):,} {noun}" if self.centre else ""
            self.caption = ", ".join(filter(None, (title, extent)))

    def _lay_out(self, folding: Folding, around: Part | None) -> None:
        if folding is not self.folding:
            self.folding, self._whole = folding, Graph() if folding.groups else folding.graph
            nodes = folding.root.nodes
            self._parts = folding.draw_into(self._whole) if folding.groups else {node.name: node for node in nodes}
        centre = next((name for name, part in self._parts.items() if part is around or not around), None)
        self.part = _drawable(self._whole, centre, self.limit)
        self.centre = None if self.part is self._whole else centre
        self._ids = {self._parts[node.name]: f"node-{position}" for position, node in enumerate(self.part.nodes)}
        for position, frame in enumerate(outline(self.part).groups()):
            holders = folding.around(self._parts[frame.nodes[0].name])
            self._ids |= {group: f"module-{position}" for group in holders if group.module == frame.module}
        if not self.part.values:
            self.svg = tag("p", "The graph is empty.")
        elif _edges(self.part) > _EDGES_PER_NODE * self.limit:
            self.svg = tag("p", f"{_edges(self.part):,} edges meet here, which is too many to draw.")
        else:
            try:
                self.svg = self.part.to_svg(seconds=_LAYOUT_SECONDS)
            except (TimeoutError, OplabError) as error:
                self.svg = tag("p", str(error))

    def item(self, id_: str) -> Node | Group | Value | None:
        """What a clicked element stands for. One at the rim of a neighbourhood stands for the node beyond it."""
        kind, position = id_.split("-")[:2]
        if kind in ("node", "module"):
            return next((part for part, each in self._ids.items() if each == f"{kind}-{position}"), None)
        name = (self.part.values if kind == "value" else self.part.output_values)[int(position)].name
        value, part_of = self.folding.graph.value(name), self.folding.part_of
        beyond = [node for node in value.consumers if kind == "output" and part_of[node] not in self._ids]
        return part_of[beyond[0]] if beyond else part_of[value.producer] if value.producer else value

    def reveal(self) -> None:
        """Brings what has the focus back into sight, wherever the user has panned to."""
        self.send({"reveal": True})

    def picture(self) -> Html:
        """The drawing without its marks, as an image, which needs no script and no stylesheet."""
        if not self.svg.startswith("<svg"):
            return Html(self.svg)
        source = "data:image/svg+xml;base64," + base64.b64encode(self.svg.encode()).decode()
        return tag("figure", tag("img", src=source, alt=self.part.name), tag("figcaption", self.caption))

    def download(self, filename: str) -> None:
        self.send({"filename": filename, "stylesheet": _DRAWING_STYLE})


def _edges(graph: Graph) -> int:
    return sum(len(node.input_values) for node in graph.nodes) + len(graph.output_values)


def _drawable(graph: Graph, around: str | None, limit: int) -> Graph:
    """Layout time goes by edges, so a dense neighbourhood gets fewer nodes."""
    most_edges, nodes = _EDGES_PER_NODE * limit, graph.nodes
    if not nodes or (len(nodes) <= limit and _edges(graph) <= most_edges):
        return graph
    while _edges(part := graph.neighbourhood(around or nodes[0], limit)) > most_edges and limit > 1:
        limit //= 2
    return part
