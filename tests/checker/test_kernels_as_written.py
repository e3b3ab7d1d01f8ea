"""The forms that kernels and inputs come in, and the errors for those that make no sense."""

import numba
import numpy as np
import pytest
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import oplab
from oplab import DefinitionError, floats, indices, integers, lengths, ops
from tests.checker.kernels import double, double_backward, overflowing_softmax, softmax


def check(*arguments, examples=40, **keywords):
    return oplab.check(*arguments, examples=examples, seed=0, **keywords)


def test_an_explicit_signature_reports_the_other_layouts_as_not_tried():
    kernel = numba.njit("float32[:, ::1](float32[:, ::1])")(lambda x: x + x)
    report = check(kernel, [floats("n d")], reference=double)
    assert (report.verdict, report.examples) == ("pass", 40)
    assert "not tried, as the kernel cannot take them: layout F; layout strided" in str(report)


def test_a_kernel_that_refuses_a_layout_itself_is_pointed_to_layouts():
    def picky(x):
        if not x.flags.c_contiguous:
            raise ValueError("needs a contiguous array")
        return 2 * x

    report = check(picky, [floats("n d")], reference=double)
    assert "layouts='C'" in str(report)
    assert check(picky, [floats("n d", layouts="C")], reference=double).passed


def test_a_kernel_that_numba_cannot_compile_is_a_bad_definition():
    with pytest.raises(DefinitionError, match=r"(?s)could not be compiled or called for any input.*no_such_method"):
        check(numba.njit(lambda x: x.no_such_method()), [floats("n", layouts="C")], reference=double)


def test_a_described_dtype_that_never_compiled_is_no_pass():
    single_only = numba.njit("float32[:](float32[:])")(lambda x: x + x)
    report = check(single_only, [floats("n", dtype=("float32", "float64"))], reference=double)
    assert report.verdict == "inconclusive"
    assert report.summary.startswith("float64 never ran")


def test_a_numpy_scalar_is_a_constant():
    assert check(np.multiply, [np.float32([1, 2]), np.float32(3)], backward=lambda g, y, i: (g * i[1], None)).passed


def test_a_kernel_that_raises_is_shrunk_and_keeps_its_traceback():
    def fragile(x):
        if len(x) > 20:
            raise RuntimeError("too long")
        return 2 * x

    found = check(fragile, [floats("n")], reference=double).counterexample
    assert found.inputs[0].shape == (21,)
    assert 'raise RuntimeError("too long")' in found.failure.traceback
    with pytest.raises(RuntimeError, match="too long"):
        found.debug(fragile)


def test_working_in_place_is_a_fault_unless_it_is_declared():
    def in_place(x):
        x *= 2

    assert check(in_place, [floats("n d")], reference=double, backward=double_backward, mutates="x").passed
    assert check(in_place, [floats("n d")], reference=lambda x: 3 * x, mutates=0).verdict == "fail"
    assert (
        check(lambda x: np.multiply(x, 2, out=x), [floats("n")], reference=double).counterexample.failure.kind
        == "wrote-input"
    )


def test_several_outputs_of_several_dtypes():
    def kernel(x, largest, where):
        largest[...], where[...] = x.max(1), x.argmax(1)

    out = ("n", integers("n", dtype="int32"))
    assert check(kernel, [floats("n d")], out=out, reference=lambda x: (x.max(1), x.argmax(1))).passed
    report = check(kernel, [floats("n d")], out=out, reference=lambda x: (x.max(1), x.argmin(1)))
    assert report.counterexample.failure.label == "output[1]"


def test_a_python_float_is_a_fine_result():
    assert check(
        lambda x: float(x.sum()), [floats("n")], reference=np.sum, backward=lambda g, y, i: (np.full_like(i[0], g),)
    ).passed


def test_lists_optional_inputs_strings_and_drawn_attributes():
    def join(parts, filler, axis):
        return np.concatenate(parts if filler is None else [*parts, filler], axis)

    def forgetful(parts, filler, axis):
        return join(parts[:2], filler, axis)

    inputs = [oplab.lists(oplab.strings("*before _ *after")), oplab.optional(oplab.strings("*before _ *after"))]
    attrs = {"axis": lambda before: len(before)}
    assert check(join, inputs, attrs=attrs, reference=join).passed
    parts, filler = check(forgetful, inputs, attrs=attrs, reference=join).counterexample.inputs
    assert (len(parts), filler) == (3, None)


def test_limits_on_sizes_hold_while_shrinking():
    seen = set()

    def kernel(x):
        seen.add(x.shape)
        return 2 * x + (x.shape[1] > 20)

    report = check(
        kernel, [floats("h d", sizes={"d": range(8, 257, 8), "h": [2, 64]})], reference=double, isolate=False
    )
    assert report.counterexample.inputs[0].shape == (2, 24)
    assert [str(trigger) for trigger in report.counterexample.trigger] == ["d is 24; 16 passes"]
    assert len(seen) > 1
    assert all(h in (2, 64) and d % 8 == 0 and 8 <= d <= 256 for h, d in seen)


def test_indices_and_lengths_are_valid_in_every_call():
    def kernel(x, rows, counts):
        if np.any((rows < 0) | (rows >= len(x))) or np.any(counts < 1) or counts.sum() != len(rows):
            invalid.append((x.shape, rows, counts))
        return x[rows] * (len(counts) < 3 or len(x) < 5)

    invalid = []
    inputs = [floats("n"), indices("k", below="n"), lengths("b", total="k", least=1)]
    x, rows, counts = check(
        kernel, inputs, reference=lambda x, rows, counts: x[rows], examples=100, isolate=False
    ).counterexample.inputs
    assert (len(x), len(rows), counts.tolist(), invalid) == (5, 3, [1, 1, 1], [])


def test_concrete_arrays_are_shrunk_and_left_as_they_were():
    x = np.random.default_rng(0).uniform(0, 200, (40, 30)).astype("float32")
    before = x.copy()
    assert check(overflowing_softmax, [x], reference=softmax).counterexample.inputs[0].tolist() == [[89.0]]
    assert np.array_equal(x, before)


def test_a_strategy_is_shrunk_within_its_own_domain():
    arrays = hnp.arrays("float32", st.tuples(st.integers(2, 3), st.just(2)), elements=st.integers(0, 200).map(float))
    (x,) = check(overflowing_softmax, arrays, reference=softmax).counterexample.inputs
    assert (x.shape, x.max()) == ((2, 2), 89)


def test_strategies_and_values_beside_descriptions():
    table = np.float32([1, 2, 3])
    report = check(
        lambda x, k, t: x * min(k, 6) * t[0],
        [floats("n"), st.integers(1, 9), table],
        reference=lambda x, k, t: x * k * t[0],
    )
    _, k, kept = report.counterexample.inputs
    assert (k, kept.tolist()) == (7, [1, 2, 3])


def test_an_approximate_kernel_takes_a_tolerance():
    def rough(x):
        return np.exp(x) * np.float32(1.001)

    inputs = [floats("n", low=-5, high=5)]
    assert check(rough, inputs, reference=np.exp).verdict == "fail"
    assert check(rough, inputs, reference=np.exp, rtol=1e-2).resolution["forward"] == pytest.approx(1e-2)
    assert check(rough, inputs, reference=np.exp, rtol=1e-4).verdict == "fail"


def test_a_reference_backward_takes_the_place_of_differences():
    def straight_through(grad, output, inputs):
        return (grad.copy(),)

    common = {"reference": np.rint, "backward": straight_through}
    assert check(np.rint, [floats("n")], **common).verdict == "fail"
    assert check(np.rint, [floats("n")], **common, reference_backward=straight_through).passed
    assert check(np.rint, [floats("n")], **common, reference_backward=double_backward).verdict == "fail"


def test_like_borrows_inputs_and_definition():
    assert check(softmax, like=ops.softmax).passed
    assert check(overflowing_softmax, like=ops.softmax).counterexample.inputs[0].size == 1
    assert check(overflowing_softmax, like=ops.softmax, low=-20, high=20).passed
    ignoring_axis = check(lambda x, axis: softmax(x), like=ops.softmax).counterexample
    assert ignoring_axis.example.attrs["axis"] not in (-1, ignoring_axis.inputs[0].ndim - 1)
    narrow = check(softmax, like=ops.softmax, dtype="float64", sizes={"d": 64}, rank=2, layouts="C")
    assert (narrow.tried["dtypes"], narrow.tried["layouts"], narrow.tried["sizes"][-6:]) == ("float64", "C", ", d 64")


def test_an_operator_is_checked_kernel_shape_rule_and_gradient():
    @oplab.op(floats("n d"), out="n", attrs={"power": oplab.choice(1, 2)})
    def moment(x, power=1):
        return (x**power).sum(1)

    @moment.kernel("cpu")
    def _(x, y, power):
        y[...] = (x**power).sum(1)

    assert check(moment).passed
    moment.gradient(lambda grad, y, inputs: (np.broadcast_to(grad[:, None], inputs[0].shape),))
    found = check(moment).counterexample
    assert (found.failure.part, found.example.attrs) == ("backward", {"power": 2})
    assert check(moment, [np.ones((2, 3), "float32")]).passed

    @oplab.op(floats("n d"), out="d")
    def misdeclared(x):
        return x.sum(1)

    assert "where the declared shape is" in check(misdeclared).summary


@pytest.mark.parametrize(
    ("arguments", "keywords", "fix"),
    [
        ((double,), {}, "what inputs does double take"),
        ((np.ones(3), [floats("n")]), {}, "target must be a function"),
        ((double, "saved.oplab"), {}, "oplab.load"),
        ((double, [floats("n"), floats("n")]), {}, r"double\(x\) would be called with 2"),
        ((lambda x, out: None, [floats("n")]), {}, "declare that with out="),
        ((lambda x: None, [floats("n")]), {"reference": double}, "returned None"),
        (
            (double, [floats("n")]),
            {"reference": lambda x: (x, x)},
            "returned 1 output.* where the reference returned 2",
        ),
        ((double, [floats("n")]), {"reference": lambda a, b: a}, "give it the kernel's inputs"),
        ((double, [floats("n")]), {"backward": lambda grad: grad}, r"backward\(grad, output, inputs\)"),
        (
            (np.add, [floats("n"), floats("n")]),
            {"backward": lambda g, y, i: g},
            "one gradient, or None, for each input",
        ),
        ((lambda x, y: None, [floats("n")]), {"out": "m"}, "uses the size 'm'"),
        ((double, [floats("n")]), {"mutates": "y"}, "no such argument"),
        ((double, [floats("n")]), {"attrs": {"axis": 0}}, "no parameter 'axis'"),
        ((double, [floats("n")]), {"rtol": -1}, "rtol must be a number of 0 or more"),
        ((lambda: 1,), {"like": ops.softmax}, r"does not agree with softmax\(x, axis=-1\)"),
        ((softmax,), {"like": ops.softmax, "sizes": {"heads": 2}}, "sizes= names 'heads'"),
        ((softmax,), {"like": ops.softmax, "attrs": {"dim": 0}}, "no attribute 'dim'"),
        ((lambda x: x.astype(object), [floats("n")]), {"reference": np.copy}, "return arrays of numbers"),
    ],
)
def test_bad_use_names_the_fix(arguments, keywords, fix):
    with pytest.raises(DefinitionError, match=fix):
        check(*arguments, **keywords)


def test_the_least_integer_has_no_opposite_to_shrink_to():
    report = check(np.abs, [np.int8([5, -128])], reference=lambda x: np.abs(x.astype(int)))
    assert report.counterexample.inputs[0].tolist() == [-128]
