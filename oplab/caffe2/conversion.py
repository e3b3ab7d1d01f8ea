"""Caffe2's nets, which overwrite blobs, to and from oplab's graphs, which write each value once."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError, Message

from oplab.caffe2 import exports, table
from oplab.caffe2.errors import Caffe2Error
from oplab.caffe2.lowering import Lowering
from oplab.caffe2.messages import arguments_of, describe, make_argument, make_operator
from oplab.caffe2.proto.caffe2_pb2 import NetDef, OperatorDef
from oplab.caffe2.workspaces import as_tensor, serialized
from oplab.graph import Graph, Node, Value
from oplab.nesting import leaves

PREFIX = "caffe2."
"""Before the type of an operator that is kept as it is, so that it cannot be taken for one of oplab's."""
_MESSAGE, _BLOB = "caffe2.message", "caffe2.blob"
"""Annotations: what a node or a graph has no other place for, and the name that a value had as a blob."""


def as_net(net: Any) -> NetDef:
    try:
        return NetDef.FromString(serialized(net))
    except DecodeError:
        raise Caffe2Error("these bytes are not a binary NetDef; parse text with protobuf's text_format") from None


def boundary(net: NetDef) -> tuple[list[str], list[str]]:
    """The blobs that come from outside; and the declared outputs or, with none declared, those left unread."""
    inputs, written, unread = dict.fromkeys(net.external_input), set[str](), dict[str, None]()
    for op in net.op:
        for name in op.input:
            unread.pop(name, None)
            if name not in written:
                inputs[name] = None
        written.update(op.output)
        unread.update(dict.fromkeys(op.output))
    inputs.update((name, None) for name in net.external_output if name not in written)
    return list(inputs), list(dict.fromkeys(net.external_output) or unread)


def to_graph(net: Any, inputs: Mapping[str, Any] | None = None) -> Graph:
    """The graph of a `Net`, a `NetDef` or its bytes. Without `inputs`, it has one node for each Caffe2 operator.

    Given an array or a `TensorType` for each input blob, supported operators become catalogue operators, so that the
    graph can be run, checked and differentiated. Unknown operators stay as they are, with all that follows from them.
    """
    proto = as_net(net)
    names, outputs = boundary(proto)
    given = {name: as_tensor(x) if isinstance(x, np.ndarray) else x for name, x in (inputs or {}).items()}
    if inputs is not None and (absent := [name for name in names if name not in given]):
        raise Caffe2Error(f"net {proto.name!r} also reads {absent}; give an array or a TensorType for each")
    lowering = Lowering(proto.name or "net", given.__getitem__, proto.device_option)
    graph, kept = lowering.graph, []
    untyped: dict[str, Value] = {}
    for name in names:
        if inputs is None:
            untyped[name] = _blob(graph.input(graph.unique_name(name or "_")), name)
        else:
            _blob(lowering.value(name), name)

    def value(name: str) -> Value:
        return untyped[name] if name in untyped else lowering.value(name)

    for op in proto.op:
        if inputs is not None and op.type in table.entries() and untyped.keys().isdisjoint(op.input):
            if not lowering.add(op):
                raise Caffe2Error(f"{describe(op)} depends on sizes or elements that only a run gives; omit inputs")
            for name in op.output:
                untyped.pop(name, None)
        else:
            kept.append(_keep(graph, op, map(value, op.input)))
            untyped.update(zip(op.output, kept[-1].output_values, strict=True))
    results = tuple(map(value, outputs))
    graph.set_outputs(results[0] if len(results) == 1 else results, [name or "_" for name in outputs])
    graph.prune(keep=kept)
    proto.ClearField("op")
    graph.annotations[_MESSAGE] = proto.SerializeToString()
    return graph


def _blob(value: Value, name: str) -> Value:
    value.annotations[_BLOB] = name
    return value


def _keep(graph: Graph, op: OperatorDef, inputs: Iterable[Value]) -> Node:
    inputs = list(inputs)
    outputs = tuple(_blob(graph.create_value(graph.unique_name(name or "_")), name) for name in op.output)
    name = graph.unique_name(op.name or op.type or "_")
    node = graph.create_node(PREFIX + op.type, inputs, outputs, _plain_arguments(op), name=name)
    node.annotations[_MESSAGE] = op.SerializeToString()
    return node


def _plain_arguments(op: OperatorDef) -> dict[str, Any]:
    arguments = arguments_of(op).items()
    return {name: value for name, value in arguments if not any(isinstance(each, Message) for each in leaves(value))}


def to_net(graph: Graph) -> NetDef:
    """A net that computes the same. One that came from `to_graph`, with no inputs given, comes back as it was."""
    net = NetDef.FromString(graph.annotations.get(_MESSAGE, b""))
    if graph.name != (net.name or "net") or _MESSAGE not in graph.annotations:
        net.name = graph.name
    blobs = _Blobs(graph)
    for value in graph.values:
        if value.producer is None:
            name = blobs.assign(value)
            net.op.extend([] if value.data is None else [exports.fill(name, value.data)])
    for node in graph.order():
        inputs = [blobs.names[value] for value in node.input_values]
        blobs.unread.subtract(node.input_values)
        outputs = [blobs.assign(value) for value in node.output_values]
        with node.blamed():
            if node.operator is None:
                net.op.append(_kept(node, inputs, outputs))
            else:
                net.op.append(exports.counterpart(node, inputs, outputs, blobs.fresh))
    net.op.extend(blobs.final_copies())
    _declare_boundary(net, graph, [blobs.names[value] for value in graph.inputs])
    return net


def _declare_boundary(net: NetDef, graph: Graph, inputs: list[str]) -> None:
    """What a net had declared is left alone while it still holds."""
    found_inputs, found_outputs = boundary(net)
    is_new = _MESSAGE not in graph.annotations
    if is_new or found_inputs != inputs:
        net.external_input[:] = inputs
    if is_new or found_outputs != list(graph.output_names):
        net.external_output[:] = graph.output_names


def _kept(node: Node, inputs: list[str], outputs: list[str]) -> OperatorDef:
    op = OperatorDef.FromString(node.annotations.get(_MESSAGE, b""))
    op.type, op.input[:], op.output[:] = node.op.removeprefix(PREFIX), inputs, outputs
    before = _plain_arguments(op)
    edited = {name for name in {*before, *node.attrs} if repr(before.get(name)) != repr(node.attrs.get(name))}
    arguments = [argument for argument in op.arg if argument.name not in edited]
    arguments += [make_argument(name, x) for name, x in node.attrs.items() if name in edited and x is not None]
    op.ClearField("arg")
    op.arg.extend(arguments)
    return op


class _Blobs:
    """Gives each value a blob: the one it wants, unless an earlier value there is still to be read."""

    def __init__(self, graph: Graph) -> None:
        self.names: dict[Value, str] = {}
        self.unread = Counter([*(value for node in graph.nodes for value in node.input_values), *graph.output_values])
        self._returned = list(zip(graph.output_values, graph.output_names, strict=True))
        self._wanted = {value: value.annotations.get(_BLOB, value.name) for value in graph.values}
        self._wanted.update((value, name) for value, name in self._returned if value.producer)
        self._taken = {*self._wanted.values(), *graph.output_names}
        self._holders: dict[str, Value] = {}

    def fresh(self, stem: str) -> str:
        name = next(name for count in itertools.count(1) if (name := f"{stem}_{count}") not in self._taken)
        self._taken.add(name)
        return name

    def assign(self, value: Value) -> str:
        name = self._wanted[value]
        holder = self._holders.get(name)
        is_unsafe = holder is not None and (self.unread[holder] or _overwrites_unasked(value, holder))
        self.names[value] = name = self.fresh(name) if is_unsafe else name
        self._holders[name] = value
        return name

    def final_copies(self) -> list[OperatorDef]:
        """Through spare blobs, since one output may be waiting in the blob that another is to end in."""
        moves = [(self.names[v], self.fresh(name), name) for v, name in self._returned if self.names[v] != name]
        return [make_operator("Copy", [move[step]], [move[step + 1]]) for step in (0, 1) for move in moves]


def _overwrites_unasked(value: Value, holder: Value) -> bool:
    """Only an operator that came in place is known to work in place."""
    node = value.producer
    if node is None or holder not in node.input_values:
        return False
    before = OperatorDef.FromString(node.annotations.get(_MESSAGE, b""))
    return set(before.input).isdisjoint(before.output)
