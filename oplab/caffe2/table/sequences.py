"""Dropout, and the operators on sequences. Their gradient operators have Caffe2's names and wiring."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oplab import ops
from oplab.caffe2.messages import arguments_of
from oplab.caffe2.proto.caffe2_pb2 import OperatorDef
from oplab.caffe2.rows import Gradient
from oplab.caffe2.table import Caffe2Error, Fixed, Made, Tensor, Wired, reshaped, row, vector
from oplab.ops.randomness import dropout_backward


def _dropout_gradient(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    return Wired("DropoutGrad", "GO0" if arguments_of(op).get("is_test") else "GO0 O1", "GI0")(op, grads)


@row(inplace=[0], gradient=_dropout_gradient)
def Dropout(x: Tensor, *, is_test: bool, ratio: float = 0.5, output_count: int, random_seed: Tensor) -> Tensor:
    if not is_test and output_count < 2:
        raise Caffe2Error("in training it writes a mask too; name a second output, or pass is_test=True")
    return ops.dropout(x, random_seed, ratio, not is_test)


@row(inplace=[0])
def DropoutGrad(grad: Tensor, mask: Fixed | None = None, *, is_test: bool = False, ratio: float = 0.5) -> Tensor:
    if is_test:
        return grad
    if mask is None:
        raise Caffe2Error("in training it reads the mask too; pass it, or is_test=True")
    return dropout_backward(grad, reshaped(mask, grad.shape), ratio)


def _flat(lengths: Tensor | None) -> Tensor | None:
    return None if lengths is None else vector(lengths)


def _widths(start: int, end: int) -> dict[str, Any]:
    return {"padding_width": start, "end_padding_width": None if end < 0 else end}


def _upstream(op: OperatorDef) -> str:
    return "GO0 O1" if len(op.input) > 1 else "GO0"


def _add_padding_gradient(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    made, results = Wired("RemovePadding", _upstream(op), "GI0")(op, grads)
    if len(op.input) > 2:
        sums, by_pads = Wired("GatherPadding", _upstream(op), "GI2 GI3" if len(op.input) > 3 else "GI2")(op, grads)
        made, results[2:] = made + sums, by_pads[2:]
    return made, results


@row(gradient=_add_padding_gradient)
def AddPadding(
    x: Tensor,
    lengths: Fixed | None = None,
    start_pad: Tensor | None = None,
    end_pad: Tensor | None = None,
    *,
    padding_width: int = 1,
    end_padding_width: int = -1,
) -> Tensor:
    pads = [None if pad is None else reshaped(pad, x.shape[1:]) for pad in (start_pad, end_pad)]
    return ops.add_padding(x, _flat(lengths), *pads, **_widths(padding_width, end_padding_width))


@row(gradient=lambda op, grads: Wired("AddPadding", _upstream(op), "GI0")(op, grads))
def RemovePadding(
    x: Tensor, lengths: Fixed | None = None, *, padding_width: int = 1, end_padding_width: int = -1
) -> Tensor:
    return ops.remove_padding(x, _flat(lengths), **_widths(padding_width, end_padding_width))


@row(gradient=None)
def GatherPadding(
    x: Tensor, lengths: Fixed, *, output_count: int, padding_width: int = 1, end_padding_width: int = -1
) -> Tensor:
    sums = ops.gather_padding(x, _flat(lengths), **_widths(padding_width, end_padding_width))
    return ops.add(*sums) if output_count == 1 else sums


@row(gradient=Wired("ReversePackedSegs", "GO0 I1", "GI0"))
def ReversePackedSegs(x: Tensor, lengths: Fixed) -> Tensor:
    return ops.reverse_packed_segs(x, lengths)


@row(gradient=None)
def RemoveDataBlocks(x: Tensor, indices: Fixed) -> Tensor:
    return ops.remove_data_blocks(x, indices)


@row(gradient=None)
def FindDuplicateElements(x: Fixed) -> Tensor:
    return ops.find_duplicate_elements(x)
