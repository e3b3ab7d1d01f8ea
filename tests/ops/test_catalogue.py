import pytest

from oplab import ops, verify
from oplab.operators import registry


@pytest.mark.parametrize("operator", registry.catalogue(), ids=lambda operator: operator.name)
def test_verifies(operator):
    verify(operator, seed=0, examples=10)


@pytest.mark.parametrize("name", ops.__all__)
def test_a_public_operator_has_a_shape_rule_and_an_example(name):
    operator = getattr(ops, name)
    assert operator.name == name
    assert operator.has_shape_rule
    assert f"ops.{name}(" in operator.__doc__
