"""The ways in which a row names its gradient operators. Derivatives come from oplab's autodiff, or from other rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from oplab import ops
from oplab.autodiff import vjp
from oplab.caffe2.errors import Caffe2Error
from oplab.caffe2.messages import arguments_of, make_operator
from oplab.caffe2.proto.caffe2_pb2 import OperatorDef
from oplab.caffe2.rows import ENTRIES, Call, Gradient, GradientSlice, Row, Tensor, lookup, outputs_of

GENERIC = "OplabGradient"
Made = tuple[list[OperatorDef], list[Gradient]]


def gradient_name(blob: str) -> str:
    return f"{blob}_grad"


def gradient_op(
    op: OperatorDef, kind: str, inputs: Iterable[str], outputs: Iterable[str], /, inherit: bool = True, **arguments: Any
) -> OperatorDef:
    """An operator with the device, the engine and, if it is to `inherit` them, the arguments of `op`."""
    made = make_operator(kind, inputs, outputs, **arguments)
    made.arg.extend(argument for argument in op.arg if inherit and argument.name not in arguments)
    made.is_gradient_op = True
    if op.HasField("device_option"):
        made.device_option.CopyFrom(op.device_option)
    if op.HasField("engine"):
        made.engine = op.engine
    return made


def dense(gradient: Gradient) -> str:
    if isinstance(gradient, GradientSlice):
        raise Caffe2Error(f"it needs a dense gradient, and got the slice {tuple(gradient)}; pass dense_gradient=True")
    if gradient is None:
        raise Caffe2Error("the output that its gradient starts from has none")
    return gradient


def stop(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    """No gradient flows to the inputs, and that is not an error."""
    return [], [None] * len(op.input)


@dataclass(frozen=True)
class Wired:
    """One gradient operator, which is a row of its own: `Wired("ReluGradient", "O0 GO0", "GI0")`.

    `I`, `O`, `GI` and `GO` are the inputs, the outputs and their gradients, with a position, or `*` for all of them.
    `_` is an output that nothing reads. `L` is an input whose shape alone matters, so it may have been overwritten.
    """

    kind: str
    inputs: str
    outputs: str
    inherit: bool = True

    def __call__(self, op: OperatorDef, grads: Sequence[Gradient]) -> Made:
        made: list[OperatorDef] = []
        results: list[Gradient] = [None] * len(op.input)

        def blob(side: str, position: int) -> str:
            if side == "_":
                return f"_{gradient_name(op.input[0])}_dims"
            blobs = op.output if side.endswith("O") else op.input
            if position >= len(blobs):
                raise Caffe2Error(f"its gradient reads {'out' if side.endswith('O') else 'in'}put {position}; name one")
            if side == "I":
                _require_kept(op, [blobs[position]])
            name = gradient_name(blobs[position]) if side.startswith("G") else blobs[position]
            if side == "GI":
                results[position] = name
            elif side == "GO" and grads[position] is not None:
                return dense(grads[position])
            elif side == "GO":
                made.append(gradient_op(op, "ConstantFill", [blobs[position]], [name], inherit=False, value=0.0))
            return name

        inputs, outputs = (
            [blob(*term) for term in _terms(side, len(op.input), len(op.output))]
            for side in (self.inputs, self.outputs)
        )
        return [*made, gradient_op(op, self.kind, inputs, outputs, self.inherit)], results


def _terms(wiring: str, input_count: int, output_count: int) -> list[tuple[str, int]]:
    terms = []
    for word in wiring.split():
        side = word.rstrip("*0123456789")
        count = output_count if side.endswith("O") else input_count
        terms += [(side, at) for at in (range(count) if word.endswith("*") else [int(word[len(side) :] or 0)])]
    return terms


class Derived(Wired):
    """As `Wired`, for a gradient operator that reads every input. It needs no row: autodiff supplies it."""


@dataclass
class DerivedEntry:
    forward: str
    wiring: Derived
    gradient: Any = None

    def bind(self, op: OperatorDef) -> Call:
        words = self.wiring.inputs.split()
        terms = _terms(self.wiring.inputs, len(op.input) - len(words) + 1, 0)
        if len(terms) != len(op.input):
            raise Caffe2Error(f"it takes {len(terms)} inputs, and was given {len(op.input)}")
        inputs, grads = ({at: slot for slot, (each, at) in enumerate(terms) if each == side} for side in ("I", "GO"))
        wanted = [at for _, at in _terms(self.wiring.outputs, len(inputs), 0)]
        return _pulling_back(op, self.forward, inputs, grads, max(grads) + 1, wanted)


def generic(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    """`OplabGradient(inputs..., output gradients...) -> input gradients...`, for all inputs that are not `Fixed`."""
    _require_kept(op, op.input)
    row = lookup(op.type)
    assert isinstance(row, Row)
    row.bind(op)
    fixed = row.fixed(len(op.input))
    results: list[Gradient] = [None if at in fixed else gradient_name(name) for at, name in enumerate(op.input)]
    wanted = [at for at, name in enumerate(results) if name]
    given = [at for at, grad in enumerate(grads) if grad is not None]
    made = gradient_op(
        op,
        GENERIC,
        [*op.input, *(dense(grads[at]) for at in given)],
        [dense(results[at]) for at in wanted],
        forward_type=op.type,
        forward_outputs=len(op.output),
        of_outputs=given,
        by_inputs=wanted,
    )
    return [made] if wanted else [], results


class _GenericEntry:
    gradient: Any = None

    def bind(self, op: OperatorDef) -> Call:
        given = arguments_of(op)
        try:
            kind, output_count = given["forward_type"].decode(), given["forward_outputs"]
            count = len(op.input) - len(given["of_outputs"])
            grads = {at: count + slot for slot, at in enumerate(given["of_outputs"])}
            return _pulling_back(op, kind, {at: at for at in range(count)}, grads, output_count, given["by_inputs"])
        except KeyError as error:
            raise Caffe2Error(f"the argument {error} is missing; let AddGradientOperators make this operator") from None


ENTRIES[GENERIC] = _GenericEntry()


def _require_kept(op: OperatorDef, inputs: Iterable[str]) -> None:
    if overwritten := set(inputs) & set(op.output):
        raise Caffe2Error(f"its gradient reads {min(overwritten)!r}, which it overwrites; give the output another name")


def _pulling_back(
    op: OperatorDef, kind: str, inputs: Mapping[int, int], grads: Mapping[int, int], outputs: int, wanted: Sequence[int]
) -> Call:
    """The mappings say which input of `op` is each forward input, and the gradient of each forward output."""
    slots = [inputs[at] for at in range(len(inputs))]
    forward = lookup(kind).bind(OperatorDef(type=kind, input=["in"] * len(slots), output=["out"] * outputs, arg=op.arg))
    if forward.seeded:
        raise Caffe2Error(f"{kind} is random, so its gradient cannot come from running it again")

    def function(*tensors: Tensor) -> list[Tensor]:
        upstream = {at: tensors[slot] for at, slot in grads.items()}
        return pull_back(forward.function, [tensors[slot] for slot in slots], upstream, wanted)

    return Call(function)


def pull_back(
    function: Any, inputs: Sequence[Tensor], grads: Mapping[int, Tensor], wanted: Sequence[int] = (0,)
) -> list[Tensor]:
    """The gradients of the `wanted` inputs of a row's function, given those of some of its outputs, by position."""

    def of_wanted(*chosen: Tensor) -> list[Tensor]:
        replaced = dict(zip(wanted, chosen, strict=True))
        outputs = outputs_of(function(*(replaced.get(at, each) for at, each in enumerate(inputs))))
        return [outputs[at] for at in grads]

    _, pullback = vjp(of_wanted, *(inputs[at] for at in wanted))
    results = zip(wanted, pullback(list(grads.values())), strict=True)
    return [ops.zeros_like(inputs[at]) if result is None else result for at, result in results]
