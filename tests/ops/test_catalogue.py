import os

import numpy as np
import pytest

from oplab import Example, grad, ops, sample, trace, verify
from oplab.nesting import map_leaves
from oplab.operators import registry
from oplab.types import FLOAT_DTYPES


@pytest.mark.parametrize("operator", registry.catalogue(), ids=lambda operator: operator.name)
def test_verifies(operator):
    verify(operator, examples=None if os.environ.get("OPLAB_PROFILE") == "thorough" else 40)


@pytest.mark.parametrize("operator", registry.catalogue(), ids=lambda operator: operator.name)
def test_it_takes_read_only_mapped_and_broadcast_arrays(operator, tmp_path):
    def mapped(array):
        np.save(path := tmp_path / f"{id(array)}.npy", array.view(f"V{array.itemsize}"))
        return np.load(path, mmap_mode="r").view(array.dtype)

    def broadcast(array):
        return np.broadcast_to(array[:1], array.shape) if array.ndim > 1 and array.dtype.kind == "f" else array

    example = sample(operator)
    for inputs in map_leaves(mapped, example.inputs), map_leaves(broadcast, example.inputs):
        plain = map_leaves(lambda array: np.array(array, order="C"), inputs)
        np.testing.assert_equal(operator(*inputs, **example.attrs), operator(*plain, **example.attrs))


@pytest.mark.parametrize("name", ops.__all__)
def test_a_public_operator_has_a_shape_rule_and_an_example(name):
    operator = getattr(ops, name)
    assert operator.name == name
    assert operator.has_shape_rule
    assert f"ops.{name}(" in operator.__doc__


@pytest.mark.parametrize("dtype", FLOAT_DTYPES, ids=str)
def test_a_python_number_takes_the_dtype_of_the_array_beside_it(dtype):
    assert ops.multiply(np.ones(2, dtype), 0.5).dtype == dtype
    assert trace(ops.add, *np.ones(2, dtype))(np.ones((), dtype), 0.5).dtype == dtype


def test_clipping_to_one_value_has_no_slope():
    assert grad(lambda x: ops.clip(x, 2, 2))(np.float32(2)) == 0


def test_a_small_float16_gradient_of_a_divisor_keeps_its_digits():
    x, y, upstream = np.float16([[2218], [3.39], [4.3e-6]])
    verify(ops.divide, Example(x, y, upstream=upstream))
