import numpy as np
import pytest

import oplab
from oplab import DefinitionError, floats, indices, integers, lengths
from oplab.layout import Layout


def drawn(*inputs, examples=150, **keywords):
    """Every call that the kernel gets in a check."""
    calls = []

    def kernel(*arrays, **attrs):
        calls.append((*arrays, *attrs.values()))
        return 1.0

    oplab.check(
        kernel,
        list(inputs),
        reference=lambda *arrays, **attrs: 1.0,
        seed=0,
        examples=examples,
        isolate=False,
        **keywords,
    )
    assert calls
    return calls


@pytest.mark.parametrize(
    ("describe", "fix"),
    [
        (lambda: floats("n, d"), "has 'n,'.*spaces between"),
        (lambda: floats("n -1"), "has '-1'"),
        (lambda: floats((3, 4)), "dims must be a string"),
        (lambda: floats("n", dtype="int32"), "needs a float dtype"),
        (lambda: floats("n", low=2, high=1), "widen the range"),
        (lambda: floats("n", layouts="diagonal"), "layouts must be some of C, F"),
        (lambda: floats("n", rank=2), "put '...' in dims"),
        (lambda: floats("n", sizes={"n": (1, 9)}), r"a range such as range\(1, 100\)"),
        (lambda: integers("n", dtype="uint8", low=300), "no uint8 lies between"),
        (lambda: drawn(floats("n", sizes={"m": 3})), "limit on 'm', but no such size"),
        (lambda: drawn(floats("n"), indices("k", below="m")), "no size or attribute is named 'm'"),
        (lambda: drawn(floats("a b"), sizes={"a": lambda b: b, "b": lambda a: a}), "in terms of itself"),
        (lambda: oplab.number(3, 1), "lower bound first"),
    ],
)
def test_a_malformed_description_names_the_fix(describe, fix):
    with pytest.raises(DefinitionError, match=fix):
        describe()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
@pytest.mark.parametrize(("low", "high"), [(0.1, 0.3), (-1e-3, 1e6), (-np.inf, -7)])
def test_floats_stay_in_their_range(dtype, low, high):
    values = np.concatenate(
        [x.astype("f8") for (x,) in drawn(floats("n", dtype=dtype, low=low, high=high), examples=40)]
    )
    assert np.isfinite(values).all()
    assert low <= values.min() < values.max() <= high


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64"])
def test_integers_fit_their_dtype_over_its_whole_range(dtype):
    info = np.iinfo(dtype)
    values = np.concatenate([x for (x,) in drawn(integers("n", dtype=dtype, low=info.min, high=info.max), examples=60)])
    assert values.dtype == dtype
    assert values.max() > info.max // 2


def test_sizes_reach_the_edges_and_equal_names_agree():
    calls = drawn(floats("m k"), floats("k 3"), examples=300)
    assert all(a.shape[1] == b.shape[0] and b.shape[1] == 3 for a, b in calls)
    shapes = {a.shape for a, _ in calls}
    assert any(0 in shape for shape in shapes)
    assert any(min(shape) > 128 for shape in shapes)
    assert any(max(shape) > 2048 for shape in shapes)


def test_variable_rank_broadcasting_and_an_axis():
    calls = drawn(floats("...", rank=range(1, 4)), floats("...", broadcastable=True), attrs={"axis": oplab.axis()})
    assert {a.ndim for a, _, _ in calls} == {1, 2, 3}
    assert all(np.broadcast_shapes(a.shape, b.shape) == a.shape and -a.ndim <= axis < a.ndim for a, b, axis in calls)
    assert any(b.ndim < a.ndim for a, b, _ in calls)


def test_orders_of_indices_and_a_further_value():
    calls = drawn(
        floats("n"),
        indices("k", below="n", order="sorted"),
        indices("j", below="n", order="distinct"),
        indices("i", below="n", or_value=-100),
    )
    assert all(
        np.all(np.diff(ordered) >= 0) and len(set(distinct)) == len(distinct) for _, ordered, distinct, _ in calls
    )
    assert {int(value) for *_, mixed in calls for value in mixed[mixed < 0]} == {-100}


def test_sizes_and_bounds_that_follow_from_others():
    calls = drawn(
        floats("n m"),
        lengths("b", total="n", least=lambda width: width),
        sizes={"m": lambda b: 2 * b},
        attrs={"width": oplab.number(0, 3)},
    )
    assert all(x.shape == (counts.sum(), 2 * len(counts)) and np.all(counts >= width) for x, counts, width in calls)
    assert max(x.size for x, *_ in calls) <= 300_000


@pytest.mark.parametrize(
    "view", [lambda x: x.T, lambda x: x[::-1, ::2], lambda x: x[1:, 1:], lambda x: np.broadcast_to(x[0], (3, 6))]
)
def test_a_layout_survives_a_copy(view):
    original = view(np.arange(24, dtype="float32").reshape(4, 6))
    copy = Layout.of(original).place(original)
    assert (copy.strides, copy.ctypes.data % 16, copy.tolist()) == (
        original.strides,
        original.ctypes.data % 16,
        original.tolist(),
    )
