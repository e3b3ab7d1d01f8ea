"""Graphviz source for a graph, and its layout."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Mapping

from oplab.errors import OplabError
from oplab.graph.analysis import ancestry
from oplab.graph.editing import Structure
from oplab.graph.folding import FOLDED
from oplab.graph.modules import Group, module_of, outline
from oplab.graph.nodes import Node, Value
from oplab.operators.opaque import Opaque

Styles = Mapping[str, Mapping[str, str]]

_LINE_LENGTH = 48
_MOST_READERS = 4
"""An input or constant with more is drawn again beside each, since long edges are what makes layout slow."""
_QUICK_LAYOUT_FROM = 400
"""Ranks crossed, over all edges."""
_QUICK_LAYOUT = {"nslimit": "1", "nslimit1": "1", "mclimit": "0.1", "splines": "line"}
_FONT = {"fontname": "Helvetica,Arial,sans-serif", "fontsize": "11"}
_LAY_OUT = """
import sys, pygraphviz
sys.stdout.buffer.write(pygraphviz.AGraph(string=sys.stdin.buffer.read().decode()).draw(format="svg", prog="dot"))
"""


def to_dot(graph: Structure, styles: Styles) -> str:
    """Elements have the ids `node-<i>`, `value-<i>` and `output-<i>`: positions in `graph.nodes` and its siblings.

    The frame `module-<i>` is that of the i-th of `outline(graph).groups()`.
    """
    nodes, root = graph.nodes, outline(graph)
    frames = {group: f"module-{position}" for position, group in enumerate(root.groups())}
    frame_of = {part: group.module for group in (root, *frames) for part in group.parts}
    beside: dict[Node | None, list[str]] = {}
    ids: dict[Node | Value, str] = {node: f"node-{position}" for position, node in enumerate(nodes)}
    layout = {"ranksep": "0.2" if any(FOLDED in node.annotations for node in nodes) else "0.3"} | (
        _QUICK_LAYOUT if _edge_length(nodes) > _QUICK_LAYOUT_FROM else {}
    )
    lines = [
        f"graph {_attributes(layout)}",
        f"node {_attributes(_FONT | {'shape': 'box', 'height': '0.3', 'style': 'filled', 'fillcolor': 'white'})}",
        f"edge {_attributes(_FONT | {'fontsize': '9', 'arrowsize': '0.6'})}",
    ]

    def box(id_: str, kind: str, label: list[str], style: Mapping[str, str]) -> None:
        lines.append(f'"{id_}" {_attributes({"id": id_, "class": kind, "label": _label(label), **style})}')

    def source(value: Value, id_: str, reader: Node | None) -> None:
        beside.setdefault(reader, []).append(id_)
        if value.producer:
            return box(id_, "saved", [value.name], {"style": "rounded,filled,dashed", "height": "0.25"})
        kind = "input" if value.is_input else "constant" if value.is_defined else "undefined"
        name = value.name.removeprefix(f"{module_of(reader)}.") if reader else value.name
        text = str(value.data) if value.data is not None and not value.data.ndim else name
        box(id_, kind, [text], {"shape": "ellipse"} | ({} if value.is_defined else {"style": "dashed"}))

    def edge(value: Value, to: str, reader: Node | None = None) -> None:
        start, is_repeated = ids[value.producer or value], _is_repeated(value, reader)
        if is_repeated:
            source(value, start := f"{start}-{to}-{len(lines)}", reader)
        label = _edge_label(value, is_repeated)
        lines.append(f'"{start}" -> "{to}" {_attributes({"label": _label(label, " ")})}')

    def frame(group: Group) -> None:
        style = {"id": frames[group], "label": _label([group.module]), "labeljust": "l", "style": "rounded"}
        lines.append(f'subgraph "cluster-{frames[group]}" {{ graph {_attributes(_FONT | style | {"color": "gray"})}')
        for part in group.parts:
            if isinstance(part, Group):
                frame(part)
            else:
                lines.extend(f'"{id_}"' for id_ in (ids[part], *beside.get(part, ())))
        lines.append("}")

    for position, value in enumerate(graph.values):
        if value.producer is None:
            ids[value] = f"value-{position}"
            readers = [*value.consumers, *[None] * value.is_output] or [None]
            if not all(_is_repeated(value, reader) for reader in readers):
                source(value, ids[value], readers[0] if value.data is not None and len(readers) == 1 else None)
    for node in nodes:
        kind = "backward" if node.origin else "forward"
        style = {"style": "rounded,filled", "fillcolor": "#fdeed9" if node.origin else "#e3eefb"}
        if isinstance(node.operator, Opaque):
            kind, style = f"{kind} opaque", style | {"fillcolor": "#eeeeee"}
        if FOLDED in node.annotations:
            kind, style = f"{kind} folded", style | {"style": "filled", "penwidth": "1.5"}
        box(ids[node], kind, _node_label(node, frame_of[node]), {**style, **styles.get(node.name, {})})
        for value in node.input_values:
            edge(value, ids[node], node)
    for position, (name, value) in enumerate(zip(graph.output_names, graph.output_values, strict=True)):
        box(f"output-{position}", "output", [name], {"shape": "ellipse", "penwidth": "2"})
        edge(value, f"output-{position}")
    for part in root.parts:
        if isinstance(part, Group):
            frame(part)
    return "digraph oplab {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _is_repeated(value: Value, reader: Node | None) -> bool:
    """Whether to draw it again beside its reader. What a backward node reads of the forward pass always is."""
    if reader and reader.origin and not (value.producer and value.producer.origin):
        return True
    return value.producer is None and len(value._uses) > _MOST_READERS


def _edge_length(nodes: list[Node]) -> int:
    rank: dict[Node | None, int] = {}
    length = 0
    for node in ancestry(nodes)[0]:
        above = [rank.get(value.producer, 0) for value in node.input_values if not _is_repeated(value, node)]
        rank[node] = 1 + max(above, default=0)
        length += sum(rank[node] - each for each in above) or 1
    return length


def _edge_label(value: Value, is_repeated: bool) -> list[str]:
    producer, typed = value.producer, [repr(value.type)] if value.type else []
    if producer is None or is_repeated:
        return typed
    if FOLDED in producer.annotations:  # Down a stack of layers, the type is given where it changes.
        return [] if [each.type for each in producer.input_values[:1]] == [value.type] else typed
    return [value.name] * (value.name != producer.name) + typed


def _node_label(node: Node, frame: str) -> list[str]:
    module = module_of(node)
    if FOLDED in node.annotations:
        return [f"gradient of {module}" if node.origin else f"{module} · {node.annotations[FOLDED]}"]
    operator = node.operator.name if node.operator else f"{node.op} (unknown)"
    numbered = node.name.removeprefix(operator).lstrip("_")
    label = [node.name] if not numbered or numbered.isdigit() else [node.name, operator]
    label = [module, *label] if module != frame else label
    label += node.shown_attrs()
    label += [f"on {node.device}"] if node.device else []
    return label + ([f"gradient of {node.origin}"] if node.origin else [])


def labelled(text: str) -> str:
    """The attributes of a node that shows this text, whatever it holds."""
    return _attributes({"label": _label([text])})


def _label(lines: list[str], indent: str = "") -> str:
    """Users' text, with the meaning taken out of Graphviz's escapes and entities."""
    shown = []
    for line in lines:
        line = "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line[: _LINE_LENGTH + 1])
        line = line if len(line) <= _LINE_LENGTH else line[: _LINE_LENGTH - 1] + "…"
        shown.append(indent + line.replace("\\", "\\\\").replace("&", "&amp;"))
    return "\\n".join(shown)


def _attributes(attributes: Mapping[str, str]) -> str:
    quoted = {name: str(value).replace('"', '\\"') for name, value in attributes.items()}
    return "[" + ", ".join(f'{name}="{value}"' for name, value in quoted.items()) + "]"


def render(source: str, seconds: float) -> str:
    """Layout can take minutes and cannot be interrupted, so it gets a process of its own."""
    command = [sys.executable, "-P", "-c", _LAY_OUT]
    try:
        done = subprocess.run(command, input=source.encode(), capture_output=True, timeout=seconds, check=False)
    except subprocess.TimeoutExpired:
        raise TimeoutError(
            f"Graphviz did not finish in {seconds} s; draw graph.neighbourhood(node), or allow more seconds"
        ) from None
    if done.returncode:
        raise OplabError(f"Graphviz failed: {done.stderr.decode(errors='replace').strip()}")
    svg = done.stdout.decode()
    return svg[svg.index("<svg") :]
