"""A drawing of a graph, or of the part of it around one node, that can be panned, zoomed, marked and clicked."""

from __future__ import annotations

import base64
from collections.abc import Callable
from importlib import resources

import anywidget
import traitlets

from oplab.errors import OplabError
from oplab.graph import Graph, Node, Value
from oplab.views.base import Surface
from oplab.views.markup import STYLESHEET, Html, tag

NODES_DRAWN = 60
_EDGES_PER_NODE = 4
_LAYOUT_SECONDS = 8
_FILES = resources.files("oplab.views.graph")
_DRAWING_STYLE = _FILES.joinpath("drawing.css").read_text(encoding="utf-8")
VIEW_STYLE = _FILES.joinpath("view.css").read_text(encoding="utf-8")

Marks = Callable[[Node], tuple[list[str], str]]
"""A node's classes in `drawing.css`, and the words on its badge."""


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
        self.graph = self.part = Graph()
        self.centre: str | None = None
        """The node whose neighbourhood is drawn, if not all of the graph is."""
        self._ids: dict[str, str] = {}

    def show(self, graph: Graph, around: Node | None, marks: Marks, title: str = "") -> None:
        """Lays the graph out again only if it is another one, or `around` is not in the picture."""
        with self.hold_sync():
            if graph is not self.graph or (around and around.name not in self._ids):
                self._lay_out(graph, around)
            marked = {id_: marks(graph.node(name)) for name, id_ in self._ids.items()}
            self.marks = {id_: " ".join(classes) for id_, (classes, _) in marked.items() if classes}
            self.badges = {id_: badge for id_, (_, badge) in marked.items() if badge}
            self.focused = self._ids[around.name] if around else ""
            extent = f"{len(self._ids)} of {len(graph.nodes):,} nodes" if self.centre else ""
            self.caption = ", ".join(filter(None, (title, extent)))

    def _lay_out(self, graph: Graph, around: Node | None) -> None:
        self.graph, self.part = graph, _drawable(graph, around, self.limit)
        self.centre = None if self.part is graph else (around or graph.nodes[0]).name
        self._ids = {node.name: f"node-{position}" for position, node in enumerate(self.part.nodes)}
        if not graph.values:
            self.svg = tag("p", "The graph is empty.")
        elif _edges(self.part) > _EDGES_PER_NODE * self.limit:
            self.svg = tag("p", f"{_edges(self.part):,} edges meet here, which is too many to draw.")
        else:
            try:
                self.svg = self.part.to_svg(seconds=_LAYOUT_SECONDS)
            except (TimeoutError, OplabError) as error:
                self.svg = tag("p", str(error))

    def item(self, id_: str) -> Node | Value:
        """What a clicked element stands for. One at the rim of a neighbourhood stands for the node beyond it."""
        kind, position = id_.split("-")[:2]
        if kind == "node":
            return self.graph.node(self.part.nodes[int(position)].name)
        value = self.graph.value((self.part.values if kind == "value" else self.part.output_values)[int(position)].name)
        beyond = [node for node in value.consumers if kind == "output" and node.name not in self._ids]
        return beyond[0] if beyond else value.producer or value

    def picture(self) -> Html:
        """The drawing without its marks, as an image, which needs no script and no stylesheet."""
        if not self.svg.startswith("<svg"):
            return Html(self.svg)
        source = "data:image/svg+xml;base64," + base64.b64encode(self.svg.encode()).decode()
        return tag("figure", tag("img", src=source, alt=self.graph.name), tag("figcaption", self.caption))

    def download(self, filename: str) -> None:
        self.send({"filename": filename, "stylesheet": _DRAWING_STYLE})


def _edges(graph: Graph) -> int:
    return sum(len(node.input_values) for node in graph.nodes) + len(graph.output_values)


def _drawable(graph: Graph, around: Node | None, limit: int) -> Graph:
    """Layout time goes by edges, so a dense neighbourhood gets fewer nodes."""
    most_edges, nodes = _EDGES_PER_NODE * limit, graph.nodes
    if not nodes or (len(nodes) <= limit and _edges(graph) <= most_edges):
        return graph
    while _edges(part := graph.neighbourhood(around or nodes[0], limit)) > most_edges and limit > 1:
        limit //= 2
    return part
