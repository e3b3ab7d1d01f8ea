"""Each assert passes on a sound operator and fails on a planted fault."""

import time

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

import oplab
from oplab import ops
from oplab.caffe2 import Caffe2Error, UnsupportedError, devices
from oplab.caffe2.proto import caffe2_pb2
from oplab.caffe2.python import core, workspace
from oplab.caffe2.python import hypothesis_test_util as hu
from oplab.caffe2.python.device_checker import DeviceChecker
from oplab.caffe2.python.gradient_checker import GradientChecker
from oplab.caffe2.table import Wired, row

X = np.float32([[-1, 2, 0.5], [3, -4, 1]])
RELU = core.CreateOperator("Relu", "X", "Y")
CPU = hu.cpu_do


def scaled_gradient(factor):
    return [
        core.CreateOperator("ReluGradient", ["Y", "Y_grad"], "g"),
        core.CreateOperator("Scale", "g", "X_grad", scale=factor),
    ]


def test_a_wrong_output_carries_a_counterexample_that_can_be_saved(case, tmp_path):
    (y,) = case.assertReferenceChecks(CPU, RELU, [X], lambda x: [np.maximum(x, 0)])
    assert y.tolist() == [[0, 2, 0.5], [3, 0, 1]]
    with pytest.raises(AssertionError, match=r"Y\[1, 1\] is 0.0 where the reference has 4.0") as caught:
        case.assertReferenceChecks(CPU, RELU, [X], lambda x: [abs(x)])
    caught.value.counterexample.save(tmp_path / "found.oplab")
    found = oplab.load(tmp_path / "found.oplab")
    assert found.example.names == ["X"]
    assert found.inputs[0].tolist() == X.tolist()
    assert found.failure.wrong.tolist() == (X < 0).tolist()


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (lambda x: [np.maximum(x, 0).ravel()], r"float32\[2, 3\] where the reference has float32\[6\]"),
        (lambda x: [np.maximum(x, 0)[None]], r"float32\[1, 2, 3\]"),
        (lambda x: [x * np.nan], "nan"),
        (lambda x: [0], "is 3.0"),
        (lambda x: [], "gave 0 output"),
        (lambda x: [np.maximum(x, 0), x], "gave 2 output"),
    ],
)
def test_other_disagreements_with_the_reference(case, reference, message):
    with pytest.raises(AssertionError, match=message):
        case.assertReferenceChecks(CPU, RELU, [X], reference)


def test_a_reference_that_writes_its_input_does_not_change_the_counterexample(case):
    with pytest.raises(AssertionError) as caught:
        case.assertReferenceChecks(CPU, RELU, [X.copy()], lambda x: [np.negative(x, out=x)])
    assert caught.value.counterexample.inputs[0].tolist() == X.tolist()


def test_the_reference_check_honours_both_tolerances(case):
    def off(x):
        return [np.maximum(x, 0) + 0.01]

    case.assertReferenceChecks(CPU, RELU, [X], off, threshold=0.02)
    case.assertReferenceChecks(CPU, RELU, [X], off, atol=0.02)
    for keywords in ({}, {"threshold": 0.02, "atol": 0}):
        with pytest.raises(AssertionError):
            case.assertReferenceChecks(CPU, RELU, [X], off, **keywords)


def test_only_the_chosen_outputs_are_compared(case):
    op = core.CreateOperator("Concat", "X", ["Y", "sizes"])
    case.assertReferenceChecks(CPU, op, [X], lambda x: [[3]], outputs_to_check=[1])
    with pytest.raises(AssertionError, match="sizes"):
        case.assertReferenceChecks(CPU, op, [X], lambda x: [x, [2]])


@pytest.mark.parametrize("wrong", [lambda g: [2 * g], lambda g: [None], lambda g: []])
def test_a_gradient_reference(case, wrong):
    def check(gradient):
        case.assertReferenceChecks(
            CPU, RELU, [X], lambda x: [np.maximum(x, 0)], output_to_grad="Y", grad_reference=lambda g, *_: gradient(g)
        )

    check(lambda g: [g])
    with pytest.raises(AssertionError, match="grad_reference"):
        check(wrong)


def test_a_sparse_gradient_reference(case):
    op, indices = core.CreateOperator("Gather", ["X", "I"], "Y"), np.int32([1, 1])

    def check(rows):
        case.assertReferenceChecks(
            CPU, op, [X, indices], lambda x, i: [x[i]], None, 1e-4, "Y", lambda g, *_: [(g, rows), None]
        )

    check(indices)
    with pytest.raises(AssertionError, match="gradient of X"):
        check(np.int32([0, 1]))


def test_shape_inference_is_asserted_on_request(case, monkeypatch):
    op, inputs = core.CreateOperator("FindDuplicateElements", "X", "Y"), [np.int32([1, 1])]
    case.assertReferenceChecks(CPU, op, inputs, lambda x: [[1]])
    with pytest.raises(AssertionError, match="inference gives nothing"):
        case.assertReferenceChecks(CPU, op, inputs, lambda x: [[1]], ensure_outputs_are_inferred=True)
    monkeypatch.setenv("CAFFE2_ASSERT_SHAPEINFERENCE", "1")
    case.assertReferenceChecks(CPU, RELU, [X], lambda x: [np.maximum(x, 0)])
    with pytest.raises(AssertionError, match="inference"):
        case.assertReferenceChecks(CPU, op, inputs, lambda x: [[1]])


@pytest.mark.parametrize(
    ("factor", "threshold", "passes"), [(1.0, 1e-4, True), (1.03, 0.05, True), (1.03, 0.005, False), (0.0, 0.05, False)]
)
def test_gradient_checks_honour_the_threshold(case, factor, threshold, passes):
    checker = GradientChecker(0.05, threshold)
    verdict, gradient, estimate = checker.CheckSimple(RELU, [X], 0, [0], scaled_gradient(factor))
    assert verdict == passes
    np.testing.assert_allclose(gradient, factor * np.maximum(X, 0), rtol=1e-6)
    np.testing.assert_allclose(estimate, np.maximum(X, 0), atol=1e-4)
    if passes:
        case.assertGradientChecks(CPU, RELU, [X], 0, [0], scaled_gradient(factor), threshold)
    else:
        with pytest.raises(AssertionError, match="the gradient of X") as caught:
            case.assertGradientChecks(CPU, RELU, [X], 0, [0], scaled_gradient(factor), threshold)
        assert caught.value.counterexample.failure.part == "backward"


def test_one_wrong_entry_among_thousands_is_found(case):
    x = np.random.default_rng(0).uniform(1, 2, (50, 60)).astype("float32")
    fault = np.ones_like(x)
    fault[17, 41] = 1.05
    row("Planted", gradient=Wired("PlantedGradient", "GO0", "GI0"))(lambda x: ops.identity(x))
    row("PlantedGradient")(lambda grad: grad * fault)
    with pytest.raises(AssertionError, match=r"X\[17, 41\]"):
        case.assertGradientChecks(CPU, core.CreateOperator("Planted", "X", "Y"), [x], 0, [0])


def test_the_gradient_of_the_chosen_input_is_the_one_judged(case):
    op = core.CreateOperator("Sum", ["A", "B"], "Y")
    core.GradientRegistry.RegisterGradient("Sum")(
        lambda op, g: (core.CreateOperator("Scale", g, "B_grad", scale=2.0), [g[0], "B_grad"])
    )
    case.assertGradientChecks(CPU, op, [X, X + 1], 0, [0])
    with pytest.raises(AssertionError, match="gradient of B"):
        case.assertGradientChecks(CPU, op, [X, X + 1], 1, [0])


def test_a_gradient_that_cannot_be_judged_says_so(case):
    with pytest.raises(Caffe2Error, match="gives 'I' no gradient"):
        case.assertGradientChecks(CPU, core.CreateOperator("Gather", ["X", "I"], "Y"), [X, np.int32([0])], 1, [0])
    with pytest.warns(UserWarning, match="could not be judged"):
        case.assertGradientChecks(CPU, RELU, [X * np.nan], 0, [0])


@pytest.mark.filterwarnings("error")
def test_an_input_with_no_slope_still_has_the_shape_of_its_gradient_checked(case):
    case.assertGradientChecks(CPU, RELU, [X[:0]], 0, [0])
    with pytest.raises(AssertionError, match=r"gradient of X is float32\[3, 0\]"):
        case.assertGradientChecks(CPU, RELU, [X[:0]], 0, [0], [core.CreateOperator("Transpose", "Y_grad", "X_grad")])
    with pytest.warns(UserWarning, match="X is int32, so only the shape"):
        case.assertGradientChecks(CPU, core.CreateOperator("Cast", "X", "Y", to=1, from_type=2), [np.int32(X)], 0, [0])


def test_devices_that_disagree(case, monkeypatch):
    other = core.DeviceOption(caffe2_pb2.FPGA)
    with pytest.raises(UnsupportedError, match="FPGA is not available"):
        case.assertDeviceChecks([CPU, other], RELU, [X], [0])
    monkeypatch.setitem(devices.DEVICES, caffe2_pb2.FPGA, "cpu")
    case.assertDeviceChecks([CPU, other], RELU, [X], [0])
    drift = iter([0.0, 0.1])
    row("Planted")(lambda x: x + next(drift))  # It is traced once for each device.
    op = core.CreateOperator("Planted", "X", "Y")
    with pytest.raises(AssertionError, match=r"first device \(CPU\)"):
        case.assertDeviceChecks([CPU, other], op, [X], [0])
    assert not DeviceChecker(0.01, [CPU, other]).CheckSimple(op, [X], [0])
    assert DeviceChecker(0.2, [CPU, other]).CheckSimple(op, [X], [0])


def test_validation(case):
    def never_negative(X, Y):
        assert (Y >= 0).all()

    def unchanged(inputs, outputs):
        np.testing.assert_equal(inputs, outputs)

    case.assertValidationChecks(CPU, RELU, [X], never_negative)
    with pytest.raises(AssertionError, match="validator objected") as caught:
        case.assertValidationChecks(CPU, RELU, [X], unchanged, as_kwargs=False)
    assert caught.value.counterexample.inputs[0].shape == X.shape


def test_an_expected_refusal(case):
    op = core.CreateOperator("Gather", ["X", "I"], "Y")
    case.assertRunOpRaises(CPU, op, [X, np.int32([2])], exception=RuntimeError, regexp="indices")
    for indices, regexp in [([1], None), ([2], "something else")]:
        with pytest.raises(AssertionError):
            case.assertRunOpRaises(CPU, op, [X, np.int32(indices)], regexp=regexp)
    with pytest.raises(UnsupportedError):
        case.assertRunOpRaises(CPU, core.CreateOperator("NoSuchOperator", "X", "Y"), [X])


def test_checks_leave_the_workspace_alone(case):
    workspace.FeedBlob("X", X + 1)
    case.assertGradientChecks(CPU, RELU, [X], 0, [0])
    assert len(hu.runOpBenchmark(CPU, RELU, [X], iterations=2)) == 2
    with pytest.raises(ZeroDivisionError), hu.temp_workspace():
        1 / len(workspace.Blobs())
    assert (workspace.CurrentWorkspace(), workspace.Blobs()) == ("default", ["X"])
    assert workspace.FetchBlob("X").tolist() == (X + 1).tolist()


def test_a_slow_first_run_does_not_count_against_the_deadline(case):
    @row()
    def SlowToCompile(x):
        time.sleep(1.5)
        return x

    @hypothesis.settings(deadline=1000, max_examples=1, database=None)
    @hypothesis.given(st.just(X))
    def test(x):
        case.assertReferenceChecks(CPU, core.CreateOperator("SlowToCompile", "X", "Y"), [x], lambda x: [x])

    test()


@hypothesis.seed(0)
@hypothesis.settings(max_examples=25, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck))
@hypothesis.given(st.data(), st.booleans())
def test_strategies_give_valid_inputs(data, allow_empty):
    x, lengths = data.draw(hu.lengths_tensor(allow_empty=allow_empty))
    assert (lengths.dtype, lengths.sum()) == (np.int32, len(x))
    assert len(x) or allow_empty
    x, ids = data.draw(hu.segmented_tensor(allow_empty=allow_empty))
    assert len(ids) == len(x)
    assert set(np.diff(ids, prepend=0)) <= {0, 1}
    x, indices, lengths = data.draw(hu.sparse_lengths_tensor(allow_empty=allow_empty))
    assert lengths.sum() == len(indices)
    assert indices.max(initial=0) < len(x)
    assert len(data.draw(hu.lengths(5, 2, 3))) in (2, 3)
    a, b = data.draw(hu.tensors(2, dtype=np.bool_, min_value=2))
    assert (a.shape, a.dtype) == (b.shape, bool)
    assert min(a.shape) >= 2
    assert np.float32(0.1) <= data.draw(hu.floats(0.1, 0.3)) <= np.float32(0.3)
