"""Random valid calls of Caffe2's operators. Each function gives the inputs, the number of outputs and the arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Call = tuple[list[Any], int, dict[str, Any]]
CASES: dict[str, Callable[[str], Call]] = {}
rng = np.random.default_rng(0)


def case(kinds: str) -> Callable[[Callable[[str], Call]], None]:
    return lambda function: CASES.update(dict.fromkeys(kinds.split(), function))


def whole(low: int, high: int) -> int:
    return int(rng.integers(low, high + 1))


def pick(*options: Any) -> Any:
    return options[whole(0, len(options) - 1)]


def flag() -> int:
    return whole(0, 1)


def some(**arguments: Any) -> dict[str, Any]:
    """The others take their defaults."""
    return {name: value for name, value in arguments.items() if rng.random() < 0.7}


def shape(least: int = 1, most: int = 4, low: int = 1) -> list[int]:
    return [whole(low, 4) for _ in range(whole(least, most))]


def floats(*sizes: int, low: float = -2, high: float = 2) -> np.ndarray:
    return np.asarray(rng.uniform(low, high, sizes), "float32")


def tied(*sizes: int) -> np.ndarray:
    return np.asarray(floats(*sizes).round()) if flag() else floats(*sizes)


def ints(*sizes: int, low: int = 0, high: int = 9, dtype: str = "int32") -> np.ndarray:
    return np.asarray(rng.integers(low, high + 1, sizes), dtype)


def indices(count: int, below: int) -> np.ndarray:
    return ints(count, high=below - 1, dtype=pick("int32", "int64"))


def bools(*sizes: int) -> np.ndarray:
    return np.asarray(rng.random(sizes) < 0.5)


def lengths(low: int = 0) -> np.ndarray:
    return ints(whole(1, 4), low=low, high=low + 3)


def rows(counts: np.ndarray) -> np.ndarray:
    return tied(counts.sum(), *shape(0, 2))


def ordered(*tensors: np.ndarray) -> tuple[list[np.ndarray], dict[str, Any]]:
    """Tensors with their channels first, in either order."""
    return ([np.moveaxis(x, 1, -1).copy() for x in tensors], {"order": "NHWC"}) if flag() else (list(tensors), {})


# Elementwise

case("""Abs Atan Cbrt Ceil Cos Cosh Cube Erf Exp Floor Negative Reciprocal Sigmoid Sign Sin Sinh Softplus Softsign Sqr
    Swish Tanh Relu Mish Copy Alias EnsureCPUOutput StopGradient NegateGradient NanCheck Size Shape""")(
    lambda _: ([floats(*shape(0, low=0))], 1, {})
)
case("Log Log1p Rsqrt Sqrt")(lambda _: ([floats(*shape(), low=0.05)], 1, {}))
case("Acos Asin Tan")(lambda _: ([floats(*shape(), low=-0.95, high=0.95)], 1, {}))
case("Logit")(lambda _: ([floats(*shape(), low=0.01, high=0.99)], 1, some(eps=0.1)))
case("Elu LeakyRelu ThresholdedRelu")(lambda _: ([tied(*shape())], 1, some(alpha=rng.random())))
case("Selu")(lambda _: ([tied(*shape())], 1, some(alpha=rng.random(), scale=1.5)))
case("HardSigmoid")(lambda _: ([floats(*shape())], 1, some(alpha=0.7, beta=0.25)))
case("ReluN")(lambda _: ([tied(*shape()) * 4], 1, some(n=2.0)))
case("Gelu")(lambda _: ([floats(*shape())], 1, some(fast_gelu=flag())))
case("Clip")(lambda _: ([tied(*shape())], 1, some(min=-1.0, max=0.5)))
case("Scale")(lambda _: ([floats(*shape())], 1, some(scale=-1.5)))
case("Glu")(lambda _: ([floats(*shape(0, 2), 4)], 1, {}))
case("IsNaN ReplaceNaN")(lambda _: ([np.where(bools(5), np.nan, floats(5))], 1, some(value=2.0)))
case("Not")(lambda _: ([bools(*shape())], 1, {}))
case("Mod")(lambda _: ([ints(9, low=-9)], 1, {"divisor": pick(3, -4), **some(sign_follow_divisor=flag())}))
case("IsMemberOf")(lambda _: ([indices(6, 9)], 1, {"value": [1, 4, 5]}))


@case("Cast")
def _(kind: str) -> Call:
    if flag():
        return [floats(*shape())], 1, {"to": 13, "from_type": 1}
    return [pick(floats(4) * 9, ints(4, low=-9), bools(4))], 1, {"to": pick(1, 2, 4, 5, 10, 13, "int32")}


@case("PRelu")
def _(kind: str) -> Call:
    (x,), order = ordered(floats(2, channels := whole(1, 3), *shape(2, 2)))
    return [x, floats(pick(1, channels))], 1, order


def _pair(is_legacy: bool) -> tuple[list[int], list[int], dict[str, Any]]:
    sizes = shape()
    if not is_legacy:
        first, second = ([pick(1, size, size) for size in sizes] for _ in range(2))
        return first, second[whole(0, len(sizes)) :], {}
    start = whole(0, len(sizes) - 1)
    if flag():
        return sizes, sizes[start:], {"broadcast": 1}
    return sizes, sizes[start : whole(start + 1, len(sizes))], {"broadcast": 1, "axis": start}


@case("Add Sub Mul Div EQ NE LT LE GT GE And Or Xor BitwiseAnd BitwiseOr BitwiseXor")
def _(kind: str) -> Call:
    first, second, arguments = _pair(bool(flag()))
    if kind in ("And", "Or", "Xor"):
        return [bools(*first), bools(*second)], 1, arguments
    if "Bitwise" in kind or not whole(0, 2):
        return [ints(*first, low=-9), np.asarray(ints(*second, low=1) * pick(1, -1))], 1, arguments
    return [floats(*first), floats(*second, low=0.5)], 1, arguments


@case("Pow SumReduceLike")
def _(kind: str) -> Call:
    first, second, arguments = _pair(True)
    if kind == "Pow" and flag():
        return [floats(*first, low=0.5)], 1, {"exponent": pick(0.0, 1.0, 2.0, -1.5)}
    return [floats(*first, low=0.5), floats(*second)], 1, arguments


@case("Sum Mean Max Min WeightedSum")
def _(kind: str) -> Call:
    sizes = shape()
    return [x for _ in range(whole(1, 3)) for x in [tied(*sizes), floats(1)][: 1 + (kind == "WeightedSum")]], 1, {}


@case("Where")
def _(kind: str) -> Call:
    sizes, by_rows = shape(), flag()
    return [bools(*sizes[: 1 if by_rows else None]), floats(*sizes), floats(*sizes)], 1, {"broadcast_on_rows": by_rows}


# Reductions


@case("ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceMax ReduceMin Moments")
def _(kind: str) -> Call:
    x = (floats if "L" in kind else tied)(*shape(low=int(kind != "ReduceSum")))
    return [x], 1 + (kind == "Moments"), some(axes=rng.permutation(x.ndim)[: whole(1, x.ndim)], keepdims=flag())


@case("ReduceFrontSum ReduceFrontMean ReduceFrontMax ReduceBackSum ReduceBackMean ReduceBackMax")
def _(kind: str) -> Call:
    x = tied(*shape())
    size = x.shape[0 if "Front" in kind else -1]
    if flag():
        return [x, ints(x.size // size, low=1, high=size)], 1, {}
    return [x], 1, some(num_reduce_dim=whole(0, x.ndim))


case("SumElements SumSqrElements AveragedLoss")(lambda _: ([floats(*shape(low=0))], 1, some(average=flag())))
case("SumElementsInt")(lambda _: ([ints(*shape())], 1, {}))
case("LpNorm")(lambda _: ([floats(*shape())], 1, some(p=whole(1, 2), average=flag())))
case("RowwiseMax ColwiseMax")(lambda _: ([tied(*shape(3, 3))], 1, {}))
case("ArgMax ArgMin")(lambda _: ([tied(*shape(2))], 1, some(axis=whole(-1, 1), keepdims=flag())))
case("TopK")(lambda _: ([tied(*shape(2))], whole(2, 3), {"k": whole(1, 5), **some(axis=whole(-1, 1))}))

# Segments

_LAYOUTS, _REDUCTIONS = ("Lengths", "SortedSegment", "UnsortedSegment"), ("Sum", "Mean", "WeightedSum")
_SEGMENTED = [f"{sparse}{layout}{name}" for sparse in ("", "Sparse") for layout in _LAYOUTS for name in _REDUCTIONS]
_SEGMENTED += [f"SortedSegmentRange{name}" for name in ("Sum", "Mean", "Max", "LogSumExp", "LogMeanExp")]


@case(" ".join([*_SEGMENTED, "LengthsMax", "SparseLengthsPositionalWeightedSum"]))
def _(kind: str) -> Call:
    counts = lengths(int("Sorted" in kind))
    total, ids = counts.sum(), np.repeat(np.arange(len(counts), dtype="int32"), counts)
    inputs = [tied(5, *shape(0, 2)), indices(total, 5)] if "Sparse" in kind else [rows(counts)]
    inputs[1:1] = [floats(4 if "Positional" in kind else total)] * ("Weighted" in kind)
    if "Lengths" in kind:
        return [*inputs, counts], 1, some(grad_on_weights=1)
    if "Unsorted" in kind:
        return [*inputs, rng.permutation(ids)], 1, some(num_segments=6)
    return [*inputs, ids], 1, {}


case("LengthsRangeFill LengthsToRanges LengthsToSegmentIds")(lambda _: ([lengths()], 1, {}))
case("LengthsToOffsets")(lambda _: ([lengths()], 1, {"include_last_offset": flag()}))
case("LengthsToWeights")(lambda _: ([lengths()], 1, some(power=2.0)))
case("LengthsToShape")(lambda _: ([np.full(whole(1, 4), whole(1, 4), "int32")], 1, {}))
case("SegmentIdsToLengths")(lambda _: ([np.sort(indices(5, 4)), floats(6, 2)][: whole(1, 2)], 1, {}))
case("LengthsTile")(lambda _: ([floats(len(n := lengths()), *shape(0, 2)), n], 1, {}))
case("LengthsGather")(lambda _: ([rows(n := lengths()), n, indices(3, len(n))], 1, {}))
case("LengthsPad")(lambda _: ([rows(n := lengths()), n], 1, {"target_length": 4, **some(padding_value=2.0)}))
case("BooleanMask")(lambda _: ([floats(n := whole(1, 6)), bools(n)], whole(1, 2), {}))
case("BooleanMaskLengths")(lambda _: ([n := lengths(), bools(n.sum())], 1, {}))
case("UnpackSegments")(lambda _: ([n := lengths(1), floats(len(n), n.max(), 2)], 1, some(max_length=n.max())))


@case("PackSegments")
def _(kind: str) -> Call:
    counts, masks = lengths(1), flag()
    arguments = some(max_length=counts.max() + flag(), pad_minf=flag())
    return [counts, rows(counts)], 1 + masks, {"return_presence_mask": masks, **arguments}


@case("SequenceMask")
def _(kind: str) -> Call:
    x, mode = floats(*shape(4)), pick("sequence", "window", "upper", "lower", "upperdiag", "lowerdiag")
    arguments = {"mode": mode, "axis": (axis := whole(1, 2)), "radius": 1, **some(fill_val=0.5)}
    arguments |= pick({}, {"batch": 0}, {"repeat_from_axis": 3} if mode == "sequence" else {})
    places = ints(math.prod(x.shape["batch" in arguments : axis]), high=4)
    return [x, places][: 1 + (mode in ("sequence", "window"))], 1, arguments


# Sequences


def _widths() -> dict[str, Any]:
    return some(padding_width=whole(1, 2), end_padding_width=whole(-1, 2))


@case("AddPadding")
def _(kind: str) -> Call:
    x = rows(counts := lengths())
    return [x, counts, floats(*x.shape[1:]), floats(*x.shape[1:])][: whole(1, 4)], 2, _widths()


case("RemovePadding")(lambda _: ([rows(n := lengths(4)), n], 2, _widths()))
case("GatherPadding")(lambda _: ([rows(n := lengths(4)), n], whole(1, 2), _widths()))
case("ReversePackedSegs")(lambda _: ([floats(4, 3, 2), indices(3, 5)], 1, {}))
case("RemoveDataBlocks")(lambda _: ([floats(5, *shape(0, 2)), indices(whole(0, 5), 5)], 1, {}))
case("FindDuplicateElements")(lambda _: ([pick(tied(9), indices(9, 5))], 1, {}))
case("Dropout")(lambda _: ([floats(*shape())], *pick((1, {"is_test": 1}), (2, {"is_test": 0, "ratio": 0.0}))))

# Shapes

case("Reshape")(lambda _: ([floats(2, 3, 4)], 2, {"shape": pick([-1], [0, -1], [4, 0, 2], [6, -1, 1])}))
case("ResizeLike")(lambda _: ([floats(*(sizes := shape())), floats(*sizes[::-1])], 1, {}))
case("Transpose")(lambda _: ([x := floats(*shape())], 1, some(axes=rng.permutation(x.ndim))))
case("Flatten")(lambda _: ([x := floats(*shape())], 1, some(axis=whole(0, x.ndim))))
case("FlattenToVec MergeDim")(lambda _: ([floats(*shape(2))], 1, {}))
case("NCHW2NHWC NHWC2NCHW")(lambda _: ([floats(*shape(3))], 1, {}))
case("ExpandDims")(lambda _: ([floats(*shape())], 1, {"dims": pick([0], [1], [2, 0])}))
case("Squeeze")(lambda _: ([floats(1, 3, 1, 2)], 1, {"dims": pick([0], [2], [2, 0])}))
case("PrependDim")(lambda _: ([floats(6, *shape(0, 2))], 1, {"dim_size": whole(1, 3)}))
case("Expand")(lambda _: ([floats(3, 1), np.int64(pick([4], [2, -1, 2], [1, 3, 1]))], 1, {}))
case("NumpyTile")(lambda _: ([x := floats(*shape(1, 3)), ints(x.ndim, low=1, high=2, dtype="int64")], 1, {}))
case("Range")(lambda _: ([np.asarray(x, d) for d in [pick("i4", "i8", "f4")] for x in (2, 9, 3)][: whole(1, 3)], 1, {}))
case("Split")(lambda _: ([floats(2, 4, 2)], 2, pick(some(split=[1, 3]), {"add_axis": 1, **some(axis=0)})))
case("SplitByLengths")(lambda _: ([floats((n := ints(4, high=3)).sum(), 2), n], 2, {"axis": 0}))
case("Concat")(lambda _: ([floats(*(sizes := shape(2))), floats(*sizes)], 2, some(axis=whole(-1, 1), add_axis=flag())))
case("Gather")(lambda _: ([floats(4, 4, *shape(0, 1)), indices(3, 4)], 1, pick({}, {"axis": 1}, {"dense_gradient": 1})))
case("BatchGather")(lambda _: ([floats(2, 4, *shape(0, 1)), ints(2, 3, high=3)], 1, some(match_outer=flag())))
case("SparseToDense")(lambda _: ([indices(3, 5), floats(3, 2), floats(5, 2)][: whole(2, 3)], 1, {}))
case("ScatterWeightedSum")(lambda _: ([floats(4, 2), floats(1), indices(3, 4), floats(3, 2), floats(1)], 1, {}))
case("ConstantFill")(
    lambda _: ([ints(2, high=3, dtype="int64")], 1, some(value=1.5, input_as_shape=1, extra_shape=[2]))
)
case("GivenTensorFill GivenTensorDoubleFill")(lambda _: ([], 1, {"shape": [2, 3], "values": floats(6)}))
case("GivenTensorIntFill GivenTensorInt16Fill GivenTensorInt64Fill GivenTensorBoolFill")(
    lambda _: ([], 1, {"shape": [2, 3], "values": ints(6, high=1)})
)
case("GivenTensorStringFill")(lambda _: ([], 1, {"shape": [2], "values": ["a", pick("", "bc")]}))


@case("Tile")
def _(kind: str) -> Call:
    x, tiles, axis = floats(*shape(2, 3)), whole(1, 3), whole(-1, 1)
    return ([x], 1, {"tiles": tiles, "axis": axis}) if flag() else ([x, np.int32([tiles]), np.int32([axis])], 1, {})


@case("Slice")
def _(kind: str) -> Call:
    x = floats(*shape(low=2))
    starts, ends, axis = np.zeros(x.ndim, "int32"), np.full(x.ndim, -1, "int32"), whole(0, x.ndim - 1)
    starts[axis], ends[axis] = pick(0, 1, -3), pick(2, -1, x.shape[axis] + 1) if x.shape[axis] < 4 else -1
    return ([x], 1, {"starts": starts, "ends": ends}) if flag() else ([x, starts, ends], 1, {})


def _fused() -> np.ndarray:
    return np.hstack([ints(4, 3, high=255, dtype="uint8"), floats(4, 2).view("uint8")])


case("FloatToFused8BitRowwiseQuantized")(lambda _: ([floats(3, 5)], 1, {}))
case("Fused8BitRowwiseQuantizedToFloat")(lambda _: ([_fused()], 1, {}))
case("GatherFused8BitRowwise")(lambda _: ([_fused(), indices(3, 4)], 1, {}))

# Products and losses

case("FC")(lambda _: ([floats(2, 3, 2), floats(4, 6), floats(4)], 1, {}))
case("FCTransposed")(lambda _: ([floats(2, 3, 2), floats(2, 4), floats(4)], 1, {"axis": 2}))
case("MatMul")(lambda _: ([floats(3, 3), floats(3, 3)], 1, some(trans_a=flag(), trans_b=flag())))
case("BatchMatMul")(
    lambda _: ([floats(2, 3, 3), floats(*pick([2], []), 3, 3)], 1, {"broadcast": 1, **some(trans_a=1, trans_b=1)})
)
case("DotProduct L1Distance SquaredL2Distance CosineSimilarity")(
    lambda _: ([floats(*(sizes := shape(2, 2, 2))), floats(*sizes)], 1, {})
)
case("Softmax Normalize NormalizeL1")(lambda _: ([floats(*shape(2, low=2))], 1, some(axis=whole(-1, 1))))
case("CrossEntropy")(lambda _: ([floats(*(sizes := shape(2, 2)), low=0.1), floats(*sizes, low=0, high=1)], 1, {}))
case("LabelCrossEntropy")(lambda _: ([floats(3, 4, low=0.1), ints(3, high=3)], 1, {}))
case("WeightedSigmoidCrossEntropyWithLogits")(lambda _: ([floats(*s) for s in [shape()] * 3], 1, {}))
case("SigmoidCrossEntropyWithLogits")(
    lambda _: ([floats(*s) for s in [shape()] * 2], 1, pick({}, {"log_D_trick": 1}, {"unjoined_lr_loss": 1}))
)
case("MarginRankingCriterion")(lambda _: ([floats(5), floats(5), ints(5, high=1) * 2 - 1], 1, some(margin=0.5)))
case("CosineEmbeddingCriterion")(lambda _: ([floats(5), ints(5, high=1) * 2 - 1], 1, some(margin=0.5)))
case("SpatialSoftmaxWithLoss")(
    lambda _: ([floats(2, 3, 2, 2), ints(2, 2, 2, low=-1, high=2), floats(2, 2, 2, low=0.1)][: whole(2, 3)], 2, {})
)


@case("SoftmaxWithLoss")
def _(kind: str) -> Call:
    is_soft = flag()
    labels = rng.dirichlet([1] * 4, 3).astype("float32") if is_soft else ints(3, high=3)
    arguments = {"label_prob": is_soft, **some(scale=2.0, average_by_batch_size=flag())}
    return [floats(3, 4), labels, floats(3, low=0.1)][: whole(2, 3)], 2, arguments


# Norms and images


@case("GroupNorm InstanceNorm AffineChannel SpatialBN ChannelShuffle")
def _(kind: str) -> Call:
    (x,), arguments = ordered(floats(2, 4, *shape(2, 2, 2)))
    arguments |= {"group": pick(1, 2, 4), "is_learnable": flag(), **some(epsilon=0.01)}
    if kind == "SpatialBN":
        is_test = flag()
        inputs = [x, floats(4), floats(4), floats(4), floats(4, low=0.1)]
        return inputs, 1 if is_test else 5, {"is_test": is_test, **arguments, **some(momentum=0.5)}
    return [x, floats(4), floats(4)][: 1 if kind == "ChannelShuffle" else 3], 3 if "Norm" in kind else 1, arguments


@case("LayerNorm RMSNorm ElementwiseLinear")
def _(kind: str) -> Call:
    x, is_affine = floats(*shape(2, 3, 3)), kind != "LayerNorm" or flag()
    size = math.prod(x.shape[(axis := whole(1, x.ndim - 1)) :])
    arguments = {"axis": axis, "elementwise_affine": is_affine, **some(epsilon=0.01, eps=0.01)}
    return [x, floats(size), floats(size)][: 3 if is_affine else 1], {"Lay": 3, "RMS": 2, "Ele": 1}[kind[:3]], arguments


def _sliding(kernels: list[int]) -> dict[str, Any]:
    strides, pads = [whole(1, 3) for _ in kernels], [whole(0, size - 1) for size in kernels * 2]
    if len(kernels) == 2 and flag():
        names = ["kernel_h", "kernel_w", "stride_h", "stride_w", "pad_t", "pad_l", "pad_b", "pad_r"]
        return dict(zip(names, kernels + strides + pads, strict=True))
    return {"kernels": kernels, "strides": strides, **pick({"pads": pads}, {"legacy_pad": whole(1, 2)})}


@case("LpPool " + " ".join(f"{pool}Pool{rank}" for pool in ("Max", "Average") for rank in ("", "1D", "2D", "3D")))
def _(kind: str) -> Call:
    rank = int(kind[-2]) if kind[-1] == "D" else 2 if kind == "LpPool" else whole(1, 3)
    (x,), order = ordered(floats(whole(1, 2), 2, *[whole(3, 7 - rank) for _ in range(rank)]))
    sliding = pick(*[_sliding([whole(1, 3) for _ in range(rank)])] * 3, {"global_pooling": 1})
    if rank == 2 and not whole(0, 3):
        sliding = {"kernel": whole(2, 3), "stride": 2, "pad": flag(), "legacy_pad": 3}
    return [x], 1, {**order, **sliding, **some(count_include_pad=flag(), p=3.0)}


@case("Conv Conv1D Conv2D")
def _(kind: str) -> Call:
    rank, group = int(kind[-2]) if kind[-1] == "D" else whole(1, 2), whole(1, 2)
    kernels = [whole(1, 3) for _ in range(rank)]
    tensors, order = ordered(floats(1, 2 * group, *[5] * rank), floats(2, 2, *kernels))
    arguments = {"group": group, **order, **_sliding(kernels)}
    if "legacy_pad" not in arguments:
        arguments |= some(dilations=[2] * rank)
    return [*tensors, floats(2)][: whole(2, 3)], 1, arguments


@case("PadImage")
def _(kind: str) -> Call:
    (x,), order = ordered(floats(1, 2, 3, 4))
    margins = {f"pad_{side}": whole(0, 2) for side in "tlbr"}
    return [x], 1, {**order, **margins, **some(mode=pick("constant", "edge", "reflect"), value=1.5)}
