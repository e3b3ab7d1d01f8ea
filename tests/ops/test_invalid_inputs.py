"""Whatever an operator is given, it answers with a result of the inferred type or with an error that names it."""

import random

import numpy as np
import pytest

import oplab
from oplab import InputError, ops
from oplab.nesting import leaves
from oplab.operators import registry
from oplab.operators.operator import REQUIRED
from oplab.types import shapes_agree

CALLS = 150
SHAPES = [(), (0,), (1,), (2,), (3,), (3,), (2, 3), (3, 3), (3, 0), (0, 3), (3, 2, 2), (1, 3, 2, 2)]
DTYPES = ["float16", "int64", "bool", "uint64", "S2", "complex64", "object", ">f4", ">i8", "datetime64[s]"]
INTEGERS = [0, 0, 1, 1, 2, 3, -1, -4, 7, 2**62, -(2**63)]
ATTRIBUTES = [
    0,
    1,
    2,
    -1,
    -2,
    5,
    -9,
    2**62,
    2**70,
    10**400,
    0.5,
    -1.5,
    1e300,
    np.nan,
    np.inf,
    True,
    None,
    "",
    "float32",
]
ATTRIBUTES += [(), (0,), (0, 0), (1, 0), [2, -1], (-1, -1), (2**40, 2**40), (0.5,), ((1, 2), (3,)), (None,), {}, b"x"]
ATTRIBUTES += [np.int64(1), np.float32(0.5), np.int64([0, 1])]


def wild_array(rng, described, usual_shape):
    dtype = np.dtype(described.dtypes[0] if rng.random() < 0.85 else rng.choice(DTYPES))
    shape = usual_shape if rng.random() < 0.5 else rng.choice(SHAPES)
    if described.below or described.total:
        shape = rng.choice([shape, usual_shape[:1]])
    pool = INTEGERS[: rng.choice([4, 6, None])]
    with np.errstate(over="ignore"):
        return np.int64(rng.choices(pool, k=int(np.prod(shape)))).reshape(shape).astype(dtype)


def wild_call(rng, operator):
    shape, inputs = rng.choice(SHAPES), []
    for position, description in enumerate(operator.signatures[0].arguments):
        described = getattr(description, "element", description)
        if position == operator.list_position:
            inputs.append([wild_array(rng, described, shape) for _ in range(rng.randrange(4))])
        else:
            left_out = rng.random() < (0.5 if operator.is_optional(position) else 0.02)
            inputs.append(None if left_out else wild_array(rng, described, shape))
    chosen = [name for name, default in operator.attributes.items() if default is REQUIRED or rng.random() < 0.4]
    return inputs, {name: rng.choice(ATTRIBUTES) for name in chosen}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("operator", registry.catalogue(), ids=lambda operator: operator.name)
def test_a_result_or_a_clear_refusal(operator):
    rng = random.Random(operator.name)
    for _ in range(CALLS):
        inputs, attrs = wild_call(rng, operator)
        before = [array.tobytes() for array in leaves(inputs)]
        try:
            result = operator(*inputs, **attrs)
        except InputError as error:
            refusal = str(error)
        except Exception as error:
            error.add_note(f"{operator.name}(*{inputs}, **{attrs})")
            raise
        else:
            refusal = None
            for array, type_ in zip(leaves(result), leaves(operator.infer(*operator.bind(inputs, attrs))), strict=True):
                assert array.dtype == type_.dtype
                assert shapes_agree(array.shape, type_.shape)
        assert refusal is None or refusal.startswith(f"{operator.name}: ")
        assert [array.tobytes() for array in leaves(inputs)] == before


MASKED = np.ma.array(np.float32([1, 100]), mask=[0, 1])


@pytest.mark.parametrize(
    "use",
    [
        ops.sum,
        lambda x: ops.sum([x, x]),
        lambda x: oplab.trace(ops.relu, x.data)(x),
        lambda x: oplab.trace(lambda y: y + x, x.data),
        lambda x: oplab.vjp(ops.relu, x.data)[1](x),
        lambda x: oplab.Workspace().feed("x", x),
        lambda x: oplab.Graph().constant(x),
        lambda x: oplab.check(np.sum, [x], reference=np.sum),
    ],
)
def test_a_mask_is_never_dropped(use):
    with pytest.raises(oplab.InputError, match=r"hides 1 of its 2 elements.*x\.filled"):
        use(MASKED)


def test_a_masked_array_that_hides_nothing_is_an_array():
    assert ops.sum(np.ma.array(MASKED.data, mask=False)) == 101
