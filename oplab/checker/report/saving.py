"""Counterexamples as files: exact bytes, strides and every step, and no code."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from oplab.checker.backends.lookup import FRAMEWORKS
from oplab.checker.model.case import Calling
from oplab.checker.model.domain import Domain, Role
from oplab.checker.model.example import Example, arrays_in
from oplab.checker.model.failure import Failure
from oplab.checker.model.report import Counterexample, Trigger
from oplab.errors import FormatError
from oplab.formats import counterexample_pb2 as schema
from oplab.formats import files, graph_from_text, graph_to_text
from oplab.formats.tensors import (
    decode_attribute,
    decode_dtype,
    decode_tensor,
    encode_attribute,
    encode_dtype,
    encode_tensor,
)
from oplab.inputs.arrays import LAYOUTS
from oplab.types import TensorType

KIND, VERSION = "counterexample", 2
_TEXTS = ("part", "kind", "message", "label", "change", "traceback")
_TENSORS = ("got", "expected", "wrong")


def save(found: Counterexample, path: files.PathLike) -> None:
    files.write(path, KIND, VERSION, _encode(found))


def load(path: files.PathLike) -> Counterexample:
    message = files.load(path, KIND, VERSION, schema.Counterexample())
    try:
        return _decode(message)
    except FormatError as error:
        raise FormatError(f"{path} is damaged: {error}") from None


def _encode(found: Counterexample) -> schema.Counterexample:
    return schema.Counterexample(
        name=found.name,
        steps=map(_encode_step, found.steps),
        triggers=[
            {"kind": t.kind, "sentence": t.sentence, "neighbour": _encode_example(t.neighbour)} for t in found.trigger
        ],
        pattern=found.pattern,
        notes=found.notes,
        replay=found.replay,
        seed=encode_attribute(found.seed),
        outputs=[{"dtype": encode_dtype(output.dtype), "shape": output.shape} for output in found._outputs],
        node=found.node,
        graph=None if found.graph is None else graph_to_text(found.graph),
        cause=_encode(found.cause) if found.cause else None,
        calling={**vars(calling), "keywords": _named(calling.keywords)} if (calling := found._calling) else None,
    )


def _decode(message: schema.Counterexample) -> Counterexample:
    _require(len(message.steps) > 0, "it has no steps")
    return Counterexample(
        message.name,
        [_decode_step(step) for step in message.steps],
        [Trigger(each.kind, each.sentence, _decode_example(each.neighbour)) for each in message.triggers],
        message.pattern,
        list(message.notes),
        message.replay,
        decode_attribute(message.seed),
        message.node or None,
        graph_from_text(message.graph) if message.graph else None,
        _decode(message.cause) if message.HasField("cause") else None,
        tuple(TensorType(decode_dtype(output.dtype), tuple(output.shape)) for output in message.outputs),
        _decode_calling(message) if message.HasField("calling") else None,
    )


def _decode_calling(message: schema.Counterexample) -> Calling:
    calling, count = message.calling, len(message.steps[-1].example.inputs)
    keywords = {each.name: decode_attribute(each.value) for each in calling.keywords}
    _require(calling.framework in FRAMEWORKS, f"its arrays are those of {calling.framework!r}, which is not known")
    is_valid = all(name.isidentifier() and type(at) is int and at in range(count) for name, at in keywords.items())
    _require(is_valid, "a keyword belongs to no input")
    return Calling(calling.framework, calling.device, keywords, tuple(calling.owed))


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise FormatError(problem)


def _encode_step(step: Failure) -> schema.Counterexample.Step:
    return schema.Counterexample.Step(
        example=_encode_example(step.example),
        index=encode_attribute(step.index),
        position=encode_attribute(step.position),
        severity=step.severity,
        **{name: getattr(step, name) for name in _TEXTS},
        **{name: encode_tensor(array) for name in _TENSORS if (array := getattr(step, name)) is not None},  # type: ignore[arg-type]
    )


def _decode_step(message: schema.Counterexample.Step) -> Failure:
    step = Failure(
        _decode_example(message.example),
        index=decode_attribute(message.index),
        position=decode_attribute(message.position),
        severity=message.severity,
        **{name: getattr(message, name) for name in _TEXTS},
        **{name: decode_tensor(getattr(message, name)) for name in _TENSORS if message.HasField(name)},  # type: ignore[arg-type]
    )
    shape = () if step.got is None else step.got.shape
    _require(step.wrong is None or step.wrong.shape == shape, "a mask does not have the shape of its result")
    inside = (
        isinstance(step.index, tuple)
        and len(step.index) == len(shape)
        and all(i in range(n) for i, n in zip(step.index, shape, strict=True))
    )
    _require(step.index is None or step.got is None or inside, f"the index {step.index} is outside its result")
    _require(
        step.position is None or step.position in range(len(step.example.arrays)), "a gradient belongs to no input"
    )
    return step


def _named(values: Any) -> list[schema.Example.Named]:
    return [schema.Example.Named(name=name, value=encode_attribute(value)) for name, value in values.items()]


def _encode_example(example: Example) -> schema.Example:
    return schema.Example(
        inputs=map(encode_attribute, example.inputs),
        attrs=_named(example.attrs),
        upstream=encode_attribute(example.upstream),
        earlier=_encode_example(example.earlier) if example.earlier else None,
        roles=[{**dataclasses.asdict(role), "axes": [axis or "" for axis in role.axes]} for role in example.roles],
        sizes=_named(example.domain.sizes),
    )


def _decode_role(message: schema.Example.Role) -> Role:
    _require(bool(message.layouts) and set(message.layouts) <= set(LAYOUTS), f"{message.name} has unknown layouts")
    fields = {field.name: getattr(message, field.name) for field in dataclasses.fields(Role)}
    fields |= {"axes": tuple(axis or None for axis in message.axes), "layouts": tuple(message.layouts)}
    fields |= {"below": message.below or None, "total": message.total or None}
    return Role(**fields | {"or_values": tuple(message.or_values)})  # type: ignore[arg-type]


def _decode_example(message: schema.Example) -> Example:
    inputs, upstream = [decode_attribute(each) for each in message.inputs], decode_attribute(message.upstream)
    attrs, sizes = (
        {each.name: decode_attribute(each.value) for each in named} for named in (message.attrs, message.sizes)
    )
    roles, arrays = tuple(map(_decode_role, message.roles)), arrays_in(inputs)
    _require(
        [len(role.axes) for role in roles] == [array.ndim for array in arrays], "its arrays and their axes disagree"
    )
    named = [
        (axis, size)
        for role, array in zip(roles, arrays, strict=True)
        for axis, size in zip(role.axes, array.shape, strict=True)
    ]
    _require(
        all(axis is None or sizes.get(axis) == size for axis, size in named), "its arrays and their sizes disagree"
    )
    arrays_or_none = isinstance(upstream, tuple) and all(isinstance(each, np.ndarray | None) for each in upstream)
    _require(upstream is None or arrays_or_none, "its upstream gradient is not a tuple of arrays")
    earlier = _decode_example(message.earlier) if message.HasField("earlier") else None
    return Example(*inputs, attrs=attrs, upstream=upstream, earlier=earlier, _domain=Domain(roles, sizes, opaque=True))
