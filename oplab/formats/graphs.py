"""Graph files, binary and text. Operators are stored by name, so loading runs no code and needs none of them."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from google.protobuf import text_format

from oplab.errors import FormatError
from oplab.formats import files
from oplab.formats.files import PathLike, converting
from oplab.formats.graph_pb2 import Graph as Message
from oplab.formats.limits import require_affordable
from oplab.formats.tensors import (
    MAX_DEPTH,
    decode_attribute,
    decode_dtype,
    decode_tensor,
    encode_attribute,
    encode_dtype,
    encode_tensor,
)
from oplab.graph import Graph
from oplab.graph.graph import from_record
from oplab.graph.records import GraphRecord, NodeRecord, ValueRecord, record
from oplab.nesting import leaves
from oplab.types import TensorType
from oplab.writing import write_atomically

KIND = "graph"
VERSION = 1
TEXT_SUFFIXES = (".txtpb", ".pbtxt", ".txt")
_UNKNOWN_SIZE = -1


def save_graph(graph: Graph, path: PathLike) -> None:
    if Path(path).suffix.lower() in TEXT_SUFFIXES:
        write_atomically(path, graph_to_text(graph).encode())
    else:
        files.write(path, KIND, VERSION, encode_graph(graph))


def load_graph(path: PathLike) -> Graph:
    """Reads either form, whatever the file is called. The graph may be broken, and its operators unknown."""
    if files.has_envelope(path):
        message = files.load(path, KIND, VERSION, Message())
        with converting(str(path)):
            return decode_graph(message)
    files.require_size(path)
    data = Path(path).read_bytes()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise FormatError(f"{path} is UTF-16 text; save it as UTF-8")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FormatError(f"{path} is not an oplab file, or not saved as UTF-8: see line {line}") from None
    return graph_from_text(text, str(path))


def graph_to_text(graph: Graph) -> str:
    return text_format.MessageToString(encode_graph(graph), as_utf8=True)


def graph_from_text(text: str, source: str = "the text") -> Graph:
    # Before parsing, since a newer version's fields would read as syntax errors.
    if version := re.search(r"^version: *(\d{1,9})\b", text, re.MULTILINE):
        files.require_version(source, KIND, int(version[1]), VERSION)
    try:
        message = text_format.Parse(text, Message())
    except text_format.ParseError as error:
        place = f", line {error.GetLine()}" if error.GetLine() else ""
        reason = re.sub(r"^\d+(:\d+)? : ", "", str(error))[:300]
        raise FormatError(f"{source}{place}: {reason}; it is not an oplab graph as it stands") from None
    except RecursionError:
        raise FormatError(f"{source} nests far deeper than the {MAX_DEPTH} levels that a graph may") from None
    if not message.version:
        raise FormatError(f"{source} is not an oplab graph: it lacks the line `version: {VERSION}`")
    files.require_version(source, KIND, message.version, VERSION)
    require_affordable(source, message, len(text))
    with converting(source):
        return decode_graph(message)


def encode_graph(graph: Graph) -> Message:
    saved = record(graph)
    with converting(f"graph {saved.name!r}"):
        message = Message(version=VERSION, name=saved.name, inputs=saved.inputs, output_names=saved.output_names)
        message.annotations.extend(_encode_named(saved.annotations))
        message.outputs.CopyFrom(_encode_reference(saved.outputs))
    for value in saved.values:
        with converting(f"value {value.name!r}"):
            message.values.append(_encode_value(value))
    for node in saved.nodes:
        with converting(f"node {node.name!r}"):
            message.nodes.add(
                name=node.name,
                operator=node.op,
                inputs=map(_encode_reference, node.inputs),
                outputs=_encode_reference(node.outputs),
                attributes=_encode_named(node.attrs),
                device=node.device,
                origin=node.origin,
                annotations=_encode_named(node.annotations),
            )
    return message


def decode_graph(message: Message) -> Graph:
    if not message.HasField("outputs"):
        raise FormatError("the graph has no `outputs`, which come last; it may have been cut short")
    values, nodes = [], []
    for value in message.values:
        with converting(f"value {value.name!r}"):
            values.append(_decode_value(value))
    for node in message.nodes:
        with converting(f"node {node.name!r}"):
            nodes.append(_decode_node(node))
    inputs, outputs = list(message.inputs), _decode_reference(message.outputs)
    listed = {value.name for value in values}
    named = dict.fromkeys(leaves([inputs, [[node.inputs, node.outputs] for node in nodes], outputs]))
    values += [ValueRecord(name, None, None, {}) for name in named if name not in listed]
    names, annotations = list(message.output_names) or None, _decode_named(message.annotations)
    return from_record(GraphRecord(message.name or "graph", values, nodes, inputs, outputs, names, annotations))


def _encode_value(value: ValueRecord) -> Message.Value:
    message = Message.Value(name=value.name, annotations=_encode_named(value.annotations))
    if value.data is not None:
        message.constant.CopyFrom(encode_tensor(value.data))
    elif value.type:
        message.type.dtype = encode_dtype(value.type.dtype)
        message.type.shape.extend(_UNKNOWN_SIZE if size is None else size for size in value.type.shape)
    return message


def _decode_value(message: Message.Value) -> ValueRecord:
    value = ValueRecord(message.name, None, None, _decode_named(message.annotations))
    if message.HasField("constant"):
        if message.constant.strides:
            raise FormatError("a constant is stored in C order, without strides")
        value.data = decode_tensor(message.constant)
    elif message.HasField("type"):
        if min(message.type.shape, default=0) < _UNKNOWN_SIZE:
            raise FormatError(f"{list(message.type.shape)} is not a shape; write -1 for a size that is not known")
        shape = [None if size == _UNKNOWN_SIZE else size for size in message.type.shape]
        value.type = TensorType(decode_dtype(message.type.dtype), shape)
    return value


def _decode_node(node: Message.Node) -> NodeRecord:
    if not node.operator:
        raise FormatError("it names no operator")
    return NodeRecord(
        node.name,
        node.operator,
        tuple(map(_decode_reference, node.inputs)),
        _decode_reference(node.outputs),
        _decode_named(node.attributes),
        node.device or None,
        node.origin or None,
        _decode_named(node.annotations),
    )


def _encode_reference(nested: Any, depth: int = 0) -> Message.Reference:
    if not isinstance(nested, list | tuple):
        return Message.Reference(value=nested)
    _require_depth(depth)
    items = Message.Reference.Items(items=[_encode_reference(item, depth + 1) for item in nested])
    return Message.Reference(list=items) if isinstance(nested, list) else Message.Reference(tuple=items)


def _decode_reference(message: Message.Reference, depth: int = 0) -> Any:
    field = message.WhichOneof("target")
    if field is None or field == "value":
        return field and message.value
    _require_depth(depth)
    items = [_decode_reference(item, depth + 1) for item in getattr(message, field).items]
    return items if field == "list" else tuple(items)


def _require_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise FormatError(f"tuples and lists of values may nest {MAX_DEPTH} deep; flatten them")


def _encode_named(named: Mapping[str, Any]) -> list[Message.Named]:
    encoded = []
    for name, value in named.items():
        with converting(repr(name)):
            if not isinstance(name, str):
                raise FormatError("the name of an annotation must be a string")
            encoded.append(Message.Named(name=name, value=encode_attribute(value)))
    return encoded


def _decode_named(messages: Iterable[Message.Named]) -> dict[str, Any]:
    named = {}
    for message in messages:
        with converting(repr(message.name)):
            if message.name in named:
                raise FormatError("it is given twice")
            named[message.name] = decode_attribute(message.value)
    return named
