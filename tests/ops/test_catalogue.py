import numpy as np
import pytest

from oplab import Example, grad, ops, trace, verify
from oplab.operators import registry
from oplab.types import FLOAT_DTYPES


@pytest.mark.parametrize("operator", registry.catalogue(), ids=lambda operator: operator.name)
def test_verifies(operator):
    verify(operator, examples=100)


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
