"""The parts of the builder around the form: the catalogue, the graph that is being built, and the editor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain, count
from typing import Any

import ipywidgets as widgets

from oplab.graph import Graph
from oplab.graph.folding import Folding
from oplab.nesting import leaves
from oplab.operators import Operator, registry
from oplab.views.base import Panel, Surface, hold, row, set_visible
from oplab.views.builder import export, templates
from oplab.views.builder.call import Call
from oplab.views.builder.draft import Draft
from oplab.views.builder.fields import label
from oplab.views.builder.search import near_misses, search
from oplab.views.graph.canvas import Canvas
from oplab.views.markup import tag


class Catalogue(widgets.VBox):
    def __init__(self, owner: Panel, choose: Callable[[Operator], Any], *below: widgets.Widget) -> None:
        self._query, self._list = widgets.Text(placeholder="Search operators"), widgets.Select(rows=10)
        self._current: str | None = None
        self._message = Surface()
        super().__init__([self._query, self._message, self._list, *below])
        self.add_class("oplab-catalogue")
        self._owner = owner
        owner.watch(self._query, lambda _: self.show(self._current))
        owner.watch(self._list, lambda key: key is None or choose(registry.lookup(key)))

    def clear_search(self) -> None:
        self._query.value = ""

    def show(self, key: str | None) -> None:
        query = self._query.value.strip()
        matches = search(query)
        found = matches or near_misses(query)
        advice = "These come nearest." if found else "Try another word, or write it with New operator."
        self._message.show(not matches and tag("div.faint", f"No operator matches “{query}”. {advice}", role="status"))
        set_visible(self._message, not matches)
        options = tuple((each.name if each.built_in else f"{each.name} (yours)", each.key) for each in found)
        self._current = key
        with self._owner.filling():
            self._list.options = options
            self._list.value = key if any(each.key == key for each in found) else None


class GraphSection(widgets.VBox):
    """A name for each operand, and the graph so far."""

    def __init__(self, owner: Panel, graph: Graph, append: Callable[[], Any], undo: Callable[[], Any]) -> None:
        self.draft = Draft(graph)
        self._wires: dict[str, widgets.Combobox] = {}
        self._blobs: Sequence[str | None] = ()
        self._wiring, self._canvas = row().add_class("oplab-attributes"), Canvas()
        self._name = widgets.Text(placeholder="automatic", layout={"width": "110px"}).add_class("oplab-mono")
        self._undo = owner.button("Undo", undo, tooltip="Remove the node that was appended last")
        buttons = row(label("result"), self._name, owner.button("Append", append, primary=True), self._undo)
        super().__init__([self._wiring, buttons, self._canvas])

    @property
    def wires(self) -> list[str]:
        return [box.value.strip() for box in self._wires.values()]

    @property
    def name(self) -> str:
        return self._name.value.strip()

    def clear_name(self) -> None:
        self._name.value = ""

    def offer(self, call: Call, blobs: Sequence[str | None], afresh: bool) -> None:
        """A box for each operand. The first continues from the graph's result, and the rest start as new inputs."""
        graph, names = self.draft.graph, [operand.name for operand in leaves(call.operands)]
        if afresh or names != list(self._wires):
            self._wires, self._blobs = {}, blobs
            for name in names:
                self._wires[name] = widgets.Combobox(layout={"width": "110px"}).add_class("oplab-mono")
            hold(self._wiring, *(row(label(name), box) for name, box in self._wires.items()))
            last = [value.name for value in graph.output_values[-1:]]
            for position, (name, box) in enumerate(self._wires.items()):
                stem = name.replace("[", "_").rstrip("]")
                fresh = next(each for each in chain([stem], (f"{stem}{n}" for n in count(2))) if each not in graph)
                box.value = last[0] if last and not position else blobs[position] or fresh
                box.options = [value.name for value in graph.values[-200:]]
        for box, blob, earlier in zip(self._wires.values(), blobs, self._blobs, strict=True):
            if blob and blob != earlier:
                box.value = blob
        self._blobs = blobs

    def draw(self) -> None:
        graph = self.draft.graph.copy()
        self._undo.disabled = not self.draft.can_undo
        set_visible(self._canvas, bool(graph.nodes))
        if graph.nodes:
            last = graph.nodes[-1]
            self._canvas.show(Folding(graph), last, lambda node: (["selected"] * (node is last), ""))

    def append(self, call: Call, wires: Sequence[str], name: str) -> str:
        """Returns the lines that do the same."""
        known = set(self.draft.graph.inputs)
        node = self.draft.append(call, wires, name)
        self.draw()
        inputs = [export.input_line(value) for value in self.draft.graph.inputs if value not in known]
        return "\n".join([*inputs, export.node_line(node)])


class Editor(widgets.VBox):
    """A new operator's source, from a template."""

    def __init__(self, owner: Panel, define: Callable[[str], Any]) -> None:
        self._template = widgets.Dropdown(options=list(templates.TEMPLATES), layout={"width": "130px"})
        self._name = widgets.Text("my_op", continuous_update=False, layout={"width": "130px"}).add_class("oplab-mono")
        self._source = widgets.Textarea(rows=26, layout={"width": "auto"}).add_class("oplab-mono")
        self._source.add_class("oplab-editor")
        self._drafts: dict[str, str] = {}
        self._shown = self._template.value, self._name.value
        self._source.value = templates.fill(*self._shown)
        button = owner.button("Define and check", lambda: define(self._source.value), primary=True)
        super().__init__([row(label("template"), self._template, label("name"), self._name, button), self._source])
        for control in (self._template, self._name):
            owner.watch(control, lambda _: self._switch())

    def _switch(self) -> None:
        """Edits outlast a change of name, and a look at another template."""
        (old_template, old_name), template, name = self._shown, self._template.value, self._name.value
        fresh = templates.fill(template, name)
        self._drafts[old_template] = self._source.value
        self._drafts = {key: templates.rename(source, old_name, name) for key, source in self._drafts.items()}
        self._shown, self._source.value = (template, name), self._drafts.get(template, fresh)
