import numpy as np
import pytest

import oplab
from oplab import DefinitionError, DeviceError, DTypeError, InputError, TensorType, floats, ops
from oplab.operators import registry
from oplab.operators.keys import NoKey, attribute_key

X = np.float32([[1, 2], [3, 4]])


@pytest.fixture
def moments():
    @oplab.op(floats("n d"), oplab.optional(floats("d")), out=("n", "n"))
    def moments(x, shift=None, power=2):
        x = x if shift is None else x + shift
        return x.sum(1), (x**power).sum(1)

    return moments


def test_several_outputs_optional_inputs_and_attributes(moments):
    np.testing.assert_array_equal(moments(X), [[3, 7], [5, 25]])
    np.testing.assert_array_equal(moments(X, np.float32([-1, -2]), 3), [[0, 4], [0, 16]])
    np.testing.assert_array_equal(moments(power=1, x=X), [[3, 7], [3, 7]])


def test_a_writing_kernel_gets_outputs_and_only_the_attributes_it_names(moments):
    @moments.kernel("cpu")
    def _(x, shift, first, second):
        assert shift is None
        first[:], second[:] = 1, 2

    first, second = moments(X, power=7)
    assert (first.dtype, first.tolist(), second.tolist()) == (np.float32, [1, 1], [2, 2])


def test_a_returning_kernel_replaces_the_definition(moments):
    moments.kernel("cpu")(lambda x, shift, power: (x[:, 0], x[:, 1] * power))
    np.testing.assert_array_equal(moments(X, power=10), [[1, 3], [20, 40]])


@pytest.mark.parametrize(
    ("arguments", "keywords", "error", "complaint"),
    [
        ((X[0],), {}, InputError, r"^moments: x has shape \[2\]; pass 2 axes"),
        ((X, np.ones(3, "float32")), {}, InputError, r"shift has shape \[3\], but x has d = 2"),
        ((X.astype(int),), {}, DTypeError, "x is int64"),
        ((None,), {}, InputError, "x is None"),
        (([[1.0], [1.0, 2.0]],), {}, InputError, "x cannot be made into an array"),
        ((), {}, TypeError, r"moments\(x, shift=None, power=2\).*'x'"),
        ((X,), {"pwer": 1}, TypeError, "'pwer'"),
        ((X,), {"device": "tpu"}, DeviceError, "tpu"),
    ],
)
def test_a_bad_call_never_reaches_the_kernel(moments, arguments, keywords, error, complaint):
    moments.kernel("cpu")(lambda x, shift, first, second: pytest.fail("the kernel ran"))
    with pytest.raises(error, match=complaint):
        moments(*arguments, **keywords)


def test_described_indices_are_validated_before_the_kernel():
    @oplab.op(floats("n"), oplab.indices("k", below="n"), out="k")
    def pick(x, at):
        return x[at]

    with pytest.raises(InputError, match=r"pick: at holds 2.*\[0, 2\)"):
        pick(X[0], np.int64([0, 2]))


def test_a_size_that_depends_on_data_needs_a_sizing_step():
    @oplab.op(floats("n"))
    def positives(x):
        return x[x > 0]

    positives.shape(lambda x: TensorType(x.dtype, (None,)))
    positives.kernel("cpu")(lambda x, out: np.copyto(out, x[x > 0]))
    with pytest.raises(DefinitionError, match=r"add @positives\.sizing"):
        positives(X[0])
    positives.sizing(lambda x: TensorType(x.dtype, ((x > 0).sum(),)))
    assert positives(np.float32([-1, 5])).tolist() == [5]


def test_defining_a_name_again_replaces_it_and_spares_the_catalogue():
    def define(factor):
        return oplab.op(floats("n"), out="n", name="relu")(lambda x: x * factor)

    old, new = define(2), define(3)
    assert registry.lookup("user.relu") is new
    assert registry.lookup("relu") is ops.relu
    assert (old(X[0]).tolist(), new(X[0]).tolist()) == ([2, 4], [3, 6])


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(DefinitionError, match="did you mean 'softmax'"):
        registry.lookup("sofmax")


@pytest.mark.parametrize(
    ("define", "complaint"),
    [
        (lambda: oplab.op(lambda x: x), "takes a description of each input"),
        (lambda: oplab.op(floats("n"), floats("n"))(lambda x: x), "does not fit its 2 input"),
        (lambda: oplab.op(floats("n"), out="m")(lambda x: x), "uses the size 'm'"),
        (lambda: oplab.op(floats("n"), attrs={"k": 1})(lambda x: x), "attrs has 'k'"),
        (lambda: oplab.op(floats("n"), floats("n"))(lambda x, y: x).kernel()(lambda x: x), "take every input"),
    ],
)
def test_a_bad_definition_says_how_to_mend_it(define, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        define()


def test_a_python_number_takes_the_dtype_beside_it():
    assert ops.multiply(X.astype("float16"), 0.5).dtype == np.float16
    assert ops.multiply(np.int32([1]), 0.5).tolist() == [0.5]
    with pytest.raises(InputError, match=r"add: y .*300"):
        ops.add(np.uint8([1]), 300)


def test_a_remembered_shape_does_not_excuse_an_equal_attribute_of_another_type():
    assert ops.sum(X, axis=1).shape == (2,)
    with pytest.raises(InputError):
        ops.sum(X, axis=1.0)


def test_attribute_keys_tell_apart_what_equality_does_not():
    values = [1, 1.0, True, (1,), [1], (1.0,), 0.0, -0.0, np.int32(1), np.int32([1]), "float32", np.dtype("float32")]
    assert len(set(map(attribute_key, values))) == len(values)
    assert attribute_key(float("nan")) == attribute_key(float("nan"))
    with pytest.raises(NoKey):
        attribute_key(object())
