"""What was built, as code that runs in a fresh interpreter."""

from __future__ import annotations

import re
import sys
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np

from oplab.checker.report.replay import CodeWriter, TooLarge
from oplab.errors import InputError
from oplab.graph import Graph, Node, Value
from oplab.operators import Operator
from oplab.runtime import Workspace
from oplab.types import dtype_name
from oplab.views.builder.call import Call, Operand
from oplab.views.builder.definitions import SourceWriter


def script(call: Call, graph: Graph, feeds: Workspace) -> str:
    """Makes the call and, if the graph has nodes, builds it and runs it."""
    writer = SourceWriter()
    writer.taken |= {"result", "graph"}
    operator = writer.value(call.operator)
    arguments = [*_operands(writer, call), *_keywords(writer, call.operator, call.attrs, call.device)]
    writer.lines += [f"result = {operator}({', '.join(arguments)})", "print(result)"]
    if graph.nodes:
        writer.lines += ["", *_graph_lines(writer, graph)]
        if (arrays := _fed(writer, graph, feeds)) is not None:
            writer.lines.append(f"print(graph({', '.join(arrays)}))")
    return _module(writer, ["\n".join(writer.lines)])


def test(call: Call, graph: Graph) -> str:
    """A pytest file: the operator on generated inputs, on these inputs, and the graph if it has nodes."""
    writer = SourceWriter()
    writer.taken.add("graph")
    operator, stem = writer.value(call.operator), re.sub(r"\W", "_", call.operator.name, flags=re.ASCII)
    device = [] if call.device == "cpu" else [f"device={call.device!r}"]
    arguments = [*_operands(writer, call), *_attrs(writer, call)]
    example = f"oplab.Example({', '.join(arguments)})"
    tests = {
        stem: [f"oplab.verify({', '.join([operator, *device])})"],
        f"{stem}_on_one_example": [
            *writer.lines,
            f"assert oplab.check({', '.join([operator, example, *device])}).verdict != 'fail'",
        ],
    }
    if graph.nodes:
        tests["the_graph"] = [*_graph_lines(writer, graph), "oplab.verify(graph)"]
    functions = [f"def test_{name}():\n" + textwrap.indent("\n".join(body), "    ") for name, body in tests.items()]
    return _module(writer, functions)


def call_line(call: Call) -> str:
    """The call alone, with the inputs under their own names."""
    arguments = [*_given(call), *_keywords(CodeWriter({}), call.operator, call.attrs, call.device)]
    return f"{short_name(call.operator)}({', '.join(arguments)})"


def benchmark_line(call: Call, sweep: bool) -> str:
    inputs = [] if sweep else [f"[{', '.join(_given(call))}]"]
    arguments = [short_name(call.operator), *inputs, *_attrs(CodeWriter({}), call), f"device={call.device!r}"]
    return f"oplab.benchmark({', '.join(arguments)})"


def _given(call: Call) -> list[str]:
    pairs = zip(call.operator.input_names, call.operands, strict=True)
    return _trimmed(["None" if operand is None else name for name, operand in pairs])


def _attrs(writer: CodeWriter, call: Call) -> list[str]:
    entries = [f"{name!r}: {writer.value(each)}" for name, each in _changed(call.operator, call.attrs).items()]
    return [f"attrs={{{', '.join(entries)}}}"] if entries else []


def short_name(operator: Operator) -> str:
    return CodeWriter({}).name_of(operator) if operator.built_in else operator.name


def input_line(value: Value) -> str:
    type_ = f", {dtype_name(value.dtype)!r}, {value.shape}" if value.type else ""
    return f"graph.input({value.name!r}{type_})"


def node_line(node: Node, writer: CodeWriter | None = None) -> str:
    operator, inputs, attrs = node.bound()
    target = repr(operator.key) if operator.built_in else writer.value(operator) if writer else operator.name
    wires = [repr(_names(entry)) for entry in inputs]
    keywords = _keywords(writer or CodeWriter({}), operator, attrs, node.device or "cpu")
    outputs = [value.name for value in node.output_values]
    naming = [f"name={node.name!r}", *([] if outputs == [node.name] else [f"outputs={_names(node.outputs)!r}"])]
    return f"graph.add({', '.join([target, *_trimmed(wires), *keywords, *naming])})"


def _names(entry: Any) -> Any:
    return type(entry)(map(_names, entry)) if isinstance(entry, list | tuple) else entry and entry.name


def _trimmed(arguments: list[str]) -> list[str]:
    return _trimmed(arguments[:-1]) if arguments[-1:] == ["None"] else arguments


def _changed(operator: Operator, attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attrs.items() if repr(value) != repr(operator.attributes[name])}


def _keywords(writer: CodeWriter, operator: Operator, attrs: Mapping[str, Any], device: str) -> list[str]:
    changed = _changed(operator, attrs) | ({} if device == "cpu" else {"device": device})
    return [f"{name}={writer.value(value)}" for name, value in changed.items()]


def _operands(writer: CodeWriter, call: Call) -> list[str]:
    def written(entry: Any) -> str:
        if isinstance(entry, Operand):
            return writer.assign(entry.name, entry.code or _array(writer, entry.name, entry.array))
        return "None" if entry is None else f"[{', '.join(map(written, entry))}]"

    return _trimmed([written(entry) for entry in call.operands])


def _array(writer: CodeWriter, name: str, array: np.ndarray) -> str:
    try:
        return writer.array(array)
    except TooLarge:
        raise InputError(f"{name} has too many elements to write as code; use a smaller or a random one") from None


def _graph_lines(writer: CodeWriter, graph: Graph) -> list[str]:
    lines = [f"graph = oplab.Graph({graph.name!r})"]
    lines += map(input_line, graph.inputs)
    constants = [(value.name, value.data) for value in graph.values if value.data is not None]
    lines += [f"graph.constant({_array(writer, name, data)}, {name!r})" for name, data in constants]
    lines += [node_line(node, writer) for node in graph.order()]
    return [*lines, f"graph.outputs = {_names(graph.outputs)!r}"]


def _fed(writer: CodeWriter, graph: Graph, feeds: Workspace) -> list[str] | None:
    """Variables for the graph's inputs, if each has an array that is short enough to write."""
    if any(value.name not in feeds for value in graph.inputs):
        return None
    try:
        arrays = {value.name: writer.array(feeds[value.name]) for value in graph.inputs}
    except TooLarge:
        return None
    return [writer.assign(name, code) for name, code in arrays.items()]


def _module(writer: SourceWriter, blocks: list[str]) -> str:
    """Imports in the usual three groups: the standard library, other libraries, oplab."""
    groups: list[list[str]] = [[], [], []]
    for line in sorted(set(writer.imports), key=lambda line: (line.startswith("from"), line)):
        package = line.split()[1].partition(".")[0]
        groups[0 if package in sys.stdlib_module_names else 2 if package == "oplab" else 1].append(line)
    imports = "\n\n".join("\n".join(group) for group in groups if group)
    return "\n\n\n".join([imports, *writer.definitions, *blocks]) + "\n"
