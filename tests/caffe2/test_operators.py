"""What is particular to Caffe2's variants, with results that the real Caffe2 gives too."""

import numpy as np
import pytest

from oplab.caffe2 import Caffe2Error
from oplab.caffe2.python import core, workspace
from oplab.caffe2.python.hypothesis_test_util import cpu_do

f32, i32 = np.float32, np.int32
X = f32([[0, 1, 2], [3, 4, 5]])
SIX = f32([1, 2, 3, 4, 5, 6])


@pytest.mark.parametrize(
    ("kind", "inputs", "arguments", "expected"),
    [
        ("ReluN", [X - 1], {"n": 2.5}, [f32([[0, 0, 1], [2, 2.5, 2.5]])]),
        ("PRelu", [-X, f32([1, 2, 3])], {}, [f32([[0, -2, -6], [-3, -8, -15]])]),
        ("Reshape", [X], {"shape": [0, 1, -1]}, [X[:, None], np.int64([2, 3])]),
        ("Reshape", [X[:0], i32([3, -1])], {}, [np.zeros((3, 0), f32), i32([0, 3])]),
        ("Concat", [X, X[:, :1]], {}, [f32([[0, 1, 2, 0], [3, 4, 5, 3]]), i32([3, 1])]),
        ("Split", [X], {"add_axis": 1, "axis": 0}, [X[0], X[1]]),
        ("Split", [X, i32([1, 2])], {}, [X[:, :1], X[:, 1:]]),
        ("SplitByLengths", [SIX, i32([1, 0, 1, 1])], {"axis": 0, "use_scaling_lengths": 1}, [SIX[:2], SIX[2:]]),
        ("LengthsToShape", [i32([4, 4, 4])], {}, [i32([3, 4])]),
        ("Gather", [X, i32([-1])], {}, [X[1:]]),
        ("BatchGather", [X, i32([[2], [0]])], {"match_outer": 1}, [f32([[2], [3]])]),
        ("SparseToDense", [i32([2, 2]), X], {}, [f32([[0, 0, 0], [0, 0, 0], [3, 5, 7]])]),
        ("BatchMatMul", [X[0], X[0]], {"broadcast": 1}, [f32([5])]),
        ("MatMul", [X, X], {"trans_b": 1}, [f32([[5, 14], [14, 50]])]),
        ("FC", [X[None], X, f32([1, 2])], {"axis": 2}, [f32([[[6, 16], [15, 52]]])]),
        ("FCTransposed", [X, X.T, f32([1, 2])], {}, [f32([[6, 16], [15, 52]])]),
        ("DotProduct", [X[0], X[0]], {}, [f32([0, 1, 4])]),
        ("Softmax", [np.zeros((1, 2, 2), f32)], {}, [np.full((1, 2, 2), 0.25, f32)]),
        ("SoftmaxWithLoss", [f32([[0, 200]]), i32([0]), f32([3])], {"scale": 2.0}, [f32([[0, 1]]), f32(400)]),
        ("SoftmaxWithLoss", [f32([[0, 200]]), i32([0]), f32([0])], {}, [f32([[0, 1]]), f32(0)]),
        (
            "FloatToFused8BitRowwiseQuantized",
            [f32([[0, 0.5, 1]])],
            {},
            [np.uint8([[0, 128, 255, 129, 128, 128, 59, 0, 0, 0, 0]])],
        ),
        ("GatherFused8BitRowwise", [np.uint8([[3, 0, 0, 0, 64, 0, 0, 128, 63]]), i32([0])], {}, [f32([[7]])]),
        ("ConstantFill", [X], {"value": 1}, [np.ones((2, 3), np.int64)]),
        ("GivenTensorFill", [], {"values": [1.0, 2.0], "shape": [2, 1]}, [f32([[1], [2]])]),
        ("ScatterWeightedSum", [X, f32([2]), i32([0, 0]), X, f32([1])], {}, [f32([[3, 9, 15], [3, 4, 5]])]),
        ("Dropout", [X], {"ratio": 1.0, "is_test": 0}, [X * 0, np.zeros((2, 3), bool)]),
        ("Dropout", [X], {"ratio": 1.0, "is_test": 1}, [X]),
        ("AddPadding", [SIX[:2], i32([2, 0]), f32([9])], {"end_padding_width": 0}, [f32([9, 1, 2, 9]), i32([3, 1])]),
        ("RemovePadding", [SIX, i32([2, 4])], {}, [f32([4, 5]), i32([0, 2])]),
        ("GatherPadding", [SIX, i32([2, 4])], {}, [f32(12)]),
        ("RemoveDataBlocks", [X, np.array([])], {}, [X]),
        ("RemoveDataBlocks", [np.array(["a", "bc"]), i32([0, 0])], {}, [np.array([b"bc"], object)]),
        ("FindDuplicateElements", [np.array([b"a", b"b", b"a"], object)], {}, [np.int64([2])]),
        ("Concat", [X, X], {"add_axis": 1}, [np.hstack([X, X]), i32([3, 3])]),
        ("Div", [np.int64([7, -7, -1, 2**62 + 1]), np.int64([-2, -2, 2, 1])], {}, [np.int64([-3, 3, 0, 2**62 + 1])]),
        ("Add", [X, f32([1, 2])], {"broadcast": 1, "axis_str": "N"}, [f32([[1, 2, 3], [5, 6, 7]])]),
        ("Cast", [i32([-3, 10])], {"to": core.DataType.STRING}, [np.array([b"-3", b"10"], object)]),
        ("Cast", [f32([1.5])], {"to": "string"}, [np.array([b"1.500000"], object)]),
        ("ReduceMean", [X[:0]], {"axes": [0]}, [f32([[0, 0, 0]])]),
        ("ReduceBackSum", [i32(X), i32([0, 2])], {}, [i32([0, 7])]),
        ("SparseToDense", [i32([1, 1]), np.int64([2, 3])], {}, [np.int64([0, 5])]),
        ("SparseLengthsSum", [np.float16([[2048], [1]]), i32([0, 1]), i32([2])], {}, [f32([[2049]])]),
        ("SortedSegmentRangeLogSumExp", [f32([1000, -1000]), i32([0, 0])], {}, [f32([1000])]),
        ("TopK", [f32([1, 2]), np.int64([3])], {}, [f32([2, 1, 0]), np.int64([1, 0, -1])]),
        ("PackSegments", [i32([1, 5]), SIX], {"max_length": 2}, [f32([[1, 0], [2, 3]])]),
        ("PackSegments", [i32([0, 1]), np.array(["a"])], {}, [np.array([[b""], [b"a"]], object)]),
        ("PadImage", [X[None, None]], {"pads": [0, -1, 0, 1], "mode": "edge"}, [f32([[[[1, 2, 2], [4, 5, 5]]]])]),
        ("MaxPool", [SIX[None, None]], {"kernels": [1], "strides": [3], "legacy_pad": 2}, [f32([[[2, 5]]])]),
        ("ReduceFrontSumGradient", [X[1], np.int64([2, 3])], {}, [X[[1, 1]]]),
        ("DivGradient", [f32([2]), f32([4, 6]), f32([1, 1])], {}, [f32([0.5, 0.5]), f32([-5])]),
    ],
)
def test_results(run, kind, inputs, arguments, expected):
    for got, wanted in zip(run(kind, inputs, len(expected), **arguments), expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs", "arguments", "message"),
    [
        ("Relu", [X, X], 1, {}, "takes the inputs"),
        ("Relu", [X], 2, {}, "gives 1 output"),
        ("Dropout", [X], 2, {}, "'is_test' is missing"),
        ("Dropout", [X], 2, {"is_test": 0, "ratio": 0}, "pass it as float"),
        ("Dropout", [X], 2, {"is_test": 0, "ratio": 1.5}, "ratio is 1.5"),
        ("Dropout", [X], 1, {"is_test": 0}, "mask"),
        ("AddPadding", [SIX, i32([2, 2])], 1, {}, "lengths"),
        ("AddPadding", [SIX, i32([-1, 7])], 1, {}, "lengths"),
        ("AddPadding", [SIX], 1, {"padding_width": 1.0}, "pass it as int"),
        ("RemovePadding", [SIX, i32([1, 5])], 1, {}, "lengths"),
        ("GatherPadding", [SIX, i32([3, -1, 4])], 1, {}, "lengths"),
        ("RemoveDataBlocks", [X, i32(0)], 1, {}, "indices"),
        ("BatchGather", [X, i32([[3], [0]])], 1, {"match_outer": 1}, "indices"),
        ("BatchGather", [X, i32([-1])], 1, {}, "indices"),
        ("Split", [X], 2, {}, "add up to 3"),
        ("Split", [X], 0, {}, "output"),
        ("Reshape", [X], 2, {"shape": [4]}, "does not fill"),
        ("LengthsToShape", [i32([])], 1, {}, "at least one"),
        ("SoftmaxWithLoss", [X, i32([0, -100])], 2, {}, "indices"),
        ("Softmax", [SIX], 1, {}, "axis is 1"),
        ("Add", [X, i32(X)], 1, {}, "float32 and int32"),
        ("Add", [X, SIX[:2]], 1, {"broadcast": 1}, r"\[2\] does not fit \[2, 3\]"),
        ("Add", [X, SIX[:2]], 1, {"axis": 0}, "need broadcast=1"),
        ("Div", [i32([1]), i32([0])], 1, {}, "holds 0"),
        ("NanCheck", [f32([[1, np.inf]])], 1, {}, r"inf at \[0, 1\]"),
        ("Range", [0, 5, 0], 1, {}, "cannot be 0"),
        ("ReduceBackSum", [X, i32([1, 4])], 1, {}, r"lengths\[1\] is 4"),
        ("SparseLengthsSum", [X, i32([2]), i32([1])], 1, {}, "indices"),
        ("PackSegments", [i32([1, 4]), SIX], 1, {"max_length": 2}, "lengths add up"),
        ("MaxPool", [X[None]], 1, {}, "kernel has the values"),
        ("MaxPool", [X[None]], 1, {"kernel": 2.0}, "pass it as int"),
        ("Conv", [np.ones([1] * 5, f32)] * 2, 1, {}, "over 3 axes is not supported"),
    ],
)
def test_refusals_name_the_operator(run, kind, inputs, outputs, arguments, message):
    with pytest.raises(Caffe2Error, match=rf"^{kind}\(.*{message}"):
        run(kind, inputs, outputs, **arguments)


def test_only_some_outputs_may_be_written_in_place():
    workspace.FeedBlob("x", X)
    workspace.RunOperatorOnce(core.CreateOperator("Dropout", "x", ["x", "mask"], is_test=0))
    workspace.FeedBlob("row", X[0])
    for op in [
        core.CreateOperator("Dropout", "x", ["y", "x"], is_test=0),
        core.CreateOperator("AddPadding", "x", "x"),
        core.CreateOperator("Add", ["x", "row"], "row"),
    ]:
        with pytest.raises(Caffe2Error, match="in place"):
            workspace.RunOperatorOnce(op)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(f32)


@pytest.mark.parametrize(
    ("kind", "inputs", "outputs", "arguments", "by"),
    [
        *[(kind, [normal(2, 3)], 1, {}, [0]) for kind in ("Elu", "LeakyRelu", "Gelu", "Mish", "Softmax")],
        ("ReluN", [normal(9)], 1, {"n": 0.5}, [0]),
        ("PRelu", [normal(2, 3, 2), normal(3)], 1, {}, [0, 1]),
        ("Transpose", [normal(2, 3, 4)], 1, {"axes": [1, 2, 0]}, [0]),
        ("Reshape", [normal(2, 3)], 2, {"shape": [-1]}, [0]),
        ("Concat", [normal(2, 3), normal(2, 3) + 1], 2, {"add_axis": 1, "axis": 1}, [1]),
        ("Split", [normal(2, 4)], 2, {}, [0]),
        ("Gather", [normal(3, 2), i32([2, 0, 2])], 1, {}, [0]),
        ("Gather", [normal(3, 2), i32([2, 0, 2])], 1, {"dense_gradient": 1}, [0]),
        ("Gather", [normal(2, 3), i32([[2], [0]])], 1, {"axis": 1, "match_outer": 1}, [0]),
        ("MatMul", [normal(3, 2), normal(3, 4)], 1, {"trans_a": 1}, [0, 1]),
        ("FCTransposed", [normal(2, 3), normal(3, 4), normal(4)], 1, {}, [0, 1, 2]),
        ("AddPadding", [normal(3, 2), i32([1, 2]), normal(2)], 2, {}, [0, 2]),
        ("RemovePadding", [normal(6, 2), i32([2, 4])], 2, {}, [0]),
        ("ReversePackedSegs", [normal(3, 2, 1), i32([2, 3])], 1, {}, [0]),
        # Caffe2 has no gradient for these, or a wrong one.
        ("SpatialBN", [normal(2, 3, 2), *normal(3, 3), f32([1, 2, 3])], 1, {"is_test": 1}, [0, 1, 2]),
        ("PackSegments", [i32([1, 3]), normal(4, 2)], 1, {"max_length": 2}, [1]),
        ("UnpackSegments", [i32([1, 2]), normal(2, 4)], 1, {}, [1]),
        ("BooleanMask", [normal(3, 2), np.bool_([1, 0, 1])], 1, {}, [0]),
        ("LengthsGather", [normal(3, 2), i32([1, 2]), i32([1, 1])], 1, {}, [0]),
        ("SparseLengthsPositionalWeightedSum", [normal(3, 2), normal(2), i32([2, 0, 2]), i32([1, 2])], 1, {}, [0, 1]),
        ("WeightedSum", [normal(3), normal(1)], 1, {}, [0, 1]),
        ("Glu", [normal(2, 4)], 1, {}, [0]),
        ("NormalizeL1", [normal(2, 4)], 1, {}, [0]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_gradients(case, kind, inputs, outputs, arguments, by):
    op = core.CreateOperator(kind, list("abcde"[: len(inputs)]), list("yz"[:outputs]), **arguments)
    for position in by:
        case.assertGradientChecks(cpu_do, op, inputs, position, [0], threshold=1e-4)


@pytest.mark.filterwarnings("error")
def test_gradients_of_losses_and_of_seeded_dropout(case):
    for kind, inputs in [
        ("SoftmaxWithLoss", [normal(2, 3), i32([2, 0]), f32([1, 3])]),
        ("SpatialSoftmaxWithLoss", [normal(1, 2, 1, 3), i32([[[0, -1, 1]]]), f32([[[1, 2, 3]]])]),
    ]:
        case.assertGradientChecks(cpu_do, core.CreateOperator(kind, list("xlw"), ["p", "loss"]), inputs, 0, [1])
    op = core.CreateOperator("Dropout", "x", ["y", "mask"], is_test=0)
    case.assertGradientChecks(core.DeviceOption(0, random_seed=1), op, [normal(20)], 0, [0])


@pytest.mark.parametrize(
    ("kind", "shape", "arguments"), [("ReduceL2", (2, 2), {}), ("LpPool", (1, 1, 2, 2), {"kernel": 2})]
)
def test_a_norm_of_zeros_has_a_gradient_of_zeros(run, kind, shape, arguments):
    zeros = np.zeros(shape, f32)
    (y,) = run(kind, [zeros], **arguments)
    inputs = [y + 1, zeros, y] if kind == "ReduceL2" else [zeros, y, y + 1]
    np.testing.assert_array_equal(run(f"{kind}Gradient", inputs, **arguments)[0], zeros)
