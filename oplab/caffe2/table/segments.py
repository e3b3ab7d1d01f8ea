"""Reductions over segments of rows. A name says how segments are given, and `Sparse` that rows are looked up."""

from __future__ import annotations

from collections.abc import Sequence

from oplab import ops
from oplab.caffe2.messages import arguments_of
from oplab.caffe2.proto.caffe2_pb2 import OperatorDef
from oplab.caffe2.rows import Gradient, GradientMaker
from oplab.caffe2.table import (
    Caffe2Error,
    Derived,
    Fixed,
    GradientSlice,
    Made,
    Tensor,
    Wired,
    reshaped,
    row,
    to_ties,
)
from oplab.caffe2.table.lengths import positions_in_segments

_LAYOUTS = ("Lengths", "SortedSegment", "UnsortedSegment")


def _by_row(values: Tensor, like: Tensor) -> Tensor:
    """A vector, to broadcast along the rows of `like`."""
    return ops.expand_dims(values, tuple(range(1, like.ndim))) if like.ndim > 1 else values


def _weighted(rows: Tensor, weights: Tensor | None) -> Tensor:
    if weights is None:
        return rows
    if weights.ndim != 1 or rows.shape[:1] not in (weights.shape, (None,)) or weights.dtype != rows.dtype:
        raise Caffe2Error(f"the weights are {weights.dtype}{list(weights.shape)}; pass a {rows.dtype} for each row")
    return rows * _by_row(weights, rows)


def _reduced(layout: str, reduce: str, rows: Tensor, segments: Tensor, count: int = -1) -> Tensor:
    if layout == "Lengths":
        return ops.segment_reduce(rows, segments, reduce)
    return getattr(ops, f"segment_{reduce}")(rows, segments, None if count < 0 else count)


def _looked_up(
    layout: str, reduce: str, x: Tensor, weights: Tensor | None, indices: Tensor, segments: Tensor, count: int = -1
) -> Tensor:
    """A table of float16 gives float32."""
    if indices.ndim != 1:
        raise Caffe2Error(f"the indices have the shape {list(indices.shape)}; pass a vector")
    if layout == "Lengths" and x.ndim == 2 and x.dtype != "float16":
        return ops.embedding_bag(indices, x, segments, weights, reduce)
    rows = ops.gather(x, indices)
    rows = ops.cast(rows, "float32") if x.dtype == "float16" else rows
    return _reduced(layout, reduce, _weighted(rows, weights), segments, count)


def _spread(layout: str, reduce: str, grad: Tensor, segments: Tensor) -> Tensor:
    """Gives each row its segment's gradient."""
    if reduce == "mean":
        ones = ops.ones_like(ops.cast(segments, "float64"))
        counts = segments if layout == "Lengths" else ops.segment_sum(ones, segments, len(grad))
        grad = grad / _by_row(ops.cast(ops.maximum(counts, 1), str(grad.dtype)), grad)
    return ops.repeat_rows(grad, segments) if layout == "Lengths" else ops.gather(grad, segments)


def _wiring(layout: str, name: str, is_sparse: bool) -> GradientMaker:
    def made(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
        last, is_weighted = len(op.input) - 1, name == "WeightedSum"
        kind, reads, writes = f"{layout}{name}", "I1 " * is_weighted + f"GO0 I{last}", "GI0"
        if is_weighted and arguments_of(op).get("grad_on_weights"):
            if layout != "Lengths":
                raise Caffe2Error("grad_on_weights needs lengths; use LengthsWeightedSum, or leave it out")
            kind, reads, writes = f"{kind}WithMainInput", f"{reads} I0", "GI0 GI1"
        if layout == "Lengths" and (is_sparse or not is_weighted):
            kind = "Sparse" * is_sparse + kind.replace("Lengths", "LengthsIndicesInGradient")
            reads += f" I{last - 1}"
        (gradient,), results = Wired(f"{kind}Gradient", reads, writes)(op, grads)
        if is_sparse:
            gradient.output[0] += "_values"
            results[0] = GradientSlice(op.input[last - 1], gradient.output[0])
        return [gradient], results

    return made


def _gradient_names(layout: str, name: str) -> list[str]:
    prefixes = [layout, *["LengthsIndicesInGradient"] * (layout == "Lengths")]
    return [f"{sparse}{prefix}{name}Gradient" for sparse in ("", "Sparse") for prefix in prefixes]


def _add_plain(layout: str, name: str) -> None:
    @row(f"{layout}{name}", gradient=_wiring(layout, name, False))
    def dense(x: Tensor, segments: Fixed, *, num_segments: int = -1) -> Tensor:
        return _reduced(layout, name.lower(), x, segments, num_segments)

    @row(f"Sparse{layout}{name}", gradient=_wiring(layout, name, True))
    def sparse(x: Tensor, indices: Fixed, segments: Fixed, *, num_segments: int = -1) -> Tensor:
        return _looked_up(layout, name.lower(), x, None, indices, segments, num_segments)

    def gradient(grad: Tensor, segments: Fixed, unread: Fixed | None = None) -> Tensor:
        return _spread(layout, name.lower(), grad, segments)

    for kind in _gradient_names(layout, name):
        row(kind)(gradient)


def _add_weighted(layout: str) -> None:
    @row(f"{layout}WeightedSum", gradient=_wiring(layout, "WeightedSum", False))
    def dense(x: Tensor, weights: Tensor, segments: Fixed, *, num_segments: int = -1) -> Tensor:
        return _reduced(layout, "sum", _weighted(x, weights), segments, num_segments)

    @row(f"Sparse{layout}WeightedSum", gradient=_wiring(layout, "WeightedSum", True))
    def sparse(x: Tensor, weights: Tensor, indices: Fixed, segments: Fixed, *, num_segments: int = -1) -> Tensor:
        return _looked_up(layout, "sum", x, weights, indices, segments, num_segments)

    def gradient(weights: Tensor, grad: Tensor, segments: Fixed, unread: Fixed | None = None) -> Tensor:
        return _weighted(_spread(layout, "sum", grad, segments), weights)

    for kind in _gradient_names(layout, "WeightedSum"):
        row(kind)(gradient)


for _layout in _LAYOUTS:
    _add_plain(_layout, "Sum")
    _add_plain(_layout, "Mean")
    _add_weighted(_layout)


def _with_weights(
    weights: Tensor, grad: Tensor, lengths: Fixed, x: Tensor, indices: Fixed | None = None
) -> tuple[Tensor, Tensor]:
    rows, spread = x if indices is None else ops.gather(x, indices), ops.repeat_rows(grad, lengths)
    return _weighted(spread, weights), ops.sum(spread * rows, tuple(range(1, x.ndim)))


for _kind in _gradient_names("Lengths", "WeightedSumWithMainInput"):
    row(_kind)(_with_weights)


@row()
def SparseLengthsPositionalWeightedSum(x: Tensor, weights: Tensor, indices: Fixed, lengths: Fixed) -> Tensor:
    """A row's weight goes by its position in its segment."""
    each = reshaped(ops.gather(weights, positions_in_segments(lengths)), indices.shape)
    return _looked_up("Lengths", "sum", x, each, indices, lengths)


@row(gradient=Wired("LengthsMaxWithMainInputAndForwardOutputGradient", "O0 GO0 I1 I0", "GI0"))
def LengthsMax(x: Tensor, lengths: Fixed) -> Tensor:
    return ops.segment_reduce(x, lengths, "max")


@row()
def LengthsMaxWithMainInputAndForwardOutputGradient(y: Fixed, grad: Tensor, lengths: Fixed, x: Fixed) -> Tensor:
    return to_ties(x, ops.repeat_rows(y, lengths), ops.repeat_rows(grad, lengths))


def _add_range(name: str, reduce: str, in_logarithms: bool = False) -> None:
    kind = f"SortedSegmentRange{name}"

    @row(kind, gradient=(Wired if reduce == "max" else Derived)(f"{kind}Gradient", "I0 O0 GO0 I1", "GI0"))
    def reduction(x: Tensor, ids: Fixed) -> Tensor:
        if not in_logarithms:
            return _reduced("SortedSegment", reduce, x, ids)
        largest = ops.stop_gradient(ops.segment_max(x, ids))
        shift = ops.where(ops.isfinite(largest), largest, 0)
        return ops.log(_reduced("SortedSegment", reduce, ops.exp(x - ops.gather(shift, ids)), ids)) + shift


_add_range("Sum", "sum")
_add_range("Mean", "mean")
_add_range("Max", "max")
_add_range("LogSumExp", "sum", in_logarithms=True)
_add_range("LogMeanExp", "mean", in_logarithms=True)


@row()
def SortedSegmentRangeMaxGradient(x: Fixed, y: Fixed, grad: Tensor, ids: Fixed) -> Tensor:
    return to_ties(x, ops.gather(y, ids), ops.gather(grad, ids))
