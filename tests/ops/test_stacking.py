import itertools

import numpy as np
import pytest

import oplab
from oplab import ops
from oplab.ops.rules import DATA

NUMPY = {"hstack": np.hstack, "vstack": np.vstack, "row_stack": np.vstack}
NUMPY |= {"dstack": np.dstack, "column_stack": np.column_stack}
SHAPES = [(), (0,), (1,), (2,), (1, 1), (1, 2), (2, 1), (2, 0), (2, 2), (1, 2, 1), (2, 2, 3), (2, 0, 3), (2, 2, 3, 2)]
SHAPES += [(1, 2, 1, 2, 2)]

pytestmark = pytest.mark.parametrize("name", NUMPY)


def test_accepts_and_refuses_the_pairs_of_shapes_that_numpy_does(name):
    operator = getattr(ops, name)
    for shapes in itertools.product(SHAPES, repeat=2):
        a, b = (np.arange(np.prod(shape), dtype="float32").reshape(shape) + 50 * i for i, shape in enumerate(shapes))
        try:
            expected = NUMPY[name]([a, b])
        except ValueError:
            with pytest.raises(ValueError, match=rf"{name}: arrays\[1\] joins as"):
                operator([a, b])
            continue
        output, pullback = oplab.vjp(lambda a, b: operator([a, b]), a, b)
        np.testing.assert_array_equal(output, expected, strict=True)
        for gradient, x in zip(pullback(output), (a, b), strict=True):
            np.testing.assert_array_equal(gradient, x, strict=True)


@pytest.mark.parametrize("dtype", DATA, ids=str)
def test_dtypes(name, dtype):
    arrays = list(np.arange(18).reshape(3, 2, 3).astype(dtype))
    np.testing.assert_array_equal(getattr(ops, name)(arrays), NUMPY[name](arrays), strict=True)


@pytest.mark.parametrize("run", [lambda f, *xs: f(*xs), oplab.trace], ids=["eager", "traced"])
def test_refusals(name, run):
    def join(*arrays):
        return getattr(ops, name)(list(arrays))

    with pytest.raises(TypeError, match=r"arrays\[1\] is float64, but arrays\[0\] is float32") as caught:
        run(join, np.ones(2, "float32"), np.ones(2))
    assert isinstance(caught.value, ValueError)
    with pytest.raises(ValueError, match=r"joins as \[4, 5"):
        run(join, np.ones((2, 3)), np.ones((4, 5)))
    with pytest.raises(ValueError, match="at least one array"):
        run(join)
