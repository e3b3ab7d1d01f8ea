"""The families find each other's operators by name when a rule runs, so no import or type check sees a wrong one."""

import re
from pathlib import Path

import cloudpickle
import pytest

import oplab
from oplab.operators import registry

SOURCES = sorted(Path(oplab.ops.__file__).parent.glob("*.py"))


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: path.stem)
def test_every_operator_that_a_family_names_is_the_public_one(path):
    """A name that ends in a `{field}` is in the template of an example, which runs as a doctest."""
    for name in re.findall(r"(?<![\w.])ops\.(\w+)\b(?!\{)", path.read_text(encoding="utf-8")):
        assert getattr(registry.ops, name) is getattr(oplab.ops, name)


def test_a_users_operator_is_not_among_the_built_ins():
    @oplab.op(oplab.floats("n"), out="n")
    def not_built_in(x):
        return x

    with pytest.raises(AttributeError, match="no built-in operator is named 'not_built_in'"):
        registry.ops.not_built_in(1.0)


def test_a_pickled_rule_does_not_hold_the_catalogue():
    assert cloudpickle.loads(cloudpickle.dumps(registry.ops)) is registry.ops
