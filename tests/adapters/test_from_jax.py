import numpy as np
import pytest

import oplab
from oplab import floats
from oplab.adapters import from_jax, from_torch
from oplab.checker.model.failure import NotTried

jax = pytest.importorskip("jax", reason="needs the jax extra")
jnp = jax.numpy

VECTOR = floats("n", sizes={"n": [1, 5]})


def check(target, inputs=(VECTOR,), **keywords):
    return oplab.check(target, inputs, **{"seed": 0, "examples": 25, **keywords})


def doubling(backward):
    @jax.custom_vjp
    def double(values):
        return 2 * values

    double.defvjp(lambda values: (double(values), None), lambda _, grad: (backward(grad),))
    return double


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_a_sound_function_passes_in_its_own_dtype(dtype):
    report = check(from_jax(jnp.sin), reference=np.sin, dtype=dtype, low=-3, high=3)
    assert set(report.resolution) == {"forward", "backward"}
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("wrap", [lambda f: f, jax.jit])
def test_a_wrong_custom_vjp_is_found_and_replays(wrap):
    double = wrap(doubling(lambda grad: 2.1 * grad))
    found = oplab.check(from_jax(double), [VECTOR], seed=0).counterexample
    assert (found.name, found.failure.label) == ("double", "gradient of values")
    with pytest.raises(AssertionError):
        exec(found.replay, {"double": double})


@pytest.mark.parametrize(
    ("backward", "kind"), [(lambda grad: grad.sum(), "raised"), (lambda grad: (2 * grad).astype("float16"), "dtype")]
)
def test_a_gradient_of_the_wrong_type_is_a_failure(backward, kind):
    failure = check(from_jax(doubling(backward))).counterexample.failure
    assert (failure.part, failure.kind) == ("backward", kind)


def test_an_error_inside_a_compiled_computation_is_a_failure():
    def broken(x):
        raise ValueError("the kernel gave up")

    function = jax.jit(lambda x: jax.pure_callback(broken, x, x))
    failure = check(from_jax(function), [np.float32([1])]).counterexample.failure
    assert (failure.part, failure.kind) == ("forward", "raised")
    assert "the kernel gave up" in failure.traceback


def test_a_kernel_without_a_derivative_is_checked_forward_only():
    report = check(from_jax(lambda x: jax.pure_callback(np.tanh, x, x)), [np.float32([1, 2])], reference=np.tanh)
    assert set(report.resolution) == {"forward"}
    assert "no gradient was given for x" in str(report)


def test_what_jax_cannot_express_is_not_tried():
    report = check(from_jax(jnp.sin), layouts="C strided", reference=np.sin)
    assert report.passed
    assert "layout strided" in str(report)
    with pytest.raises(NotTried, match="cannot hold"):
        from_jax(jnp.multiply)(np.float32([1]), np.int64([2**40]))
    with pytest.raises(NotTried, match="no dtype"):
        from_jax(jnp.sin)(np.array([b"a"]))
    with pytest.raises(NotTried, match="Unsupported dtype"):
        from_jax(jnp.linalg.cholesky)(np.eye(2, dtype="float16"))


def test_64_bits_are_on_only_where_the_inputs_call_for_them():
    padded = from_jax(lambda x, at: x[at] + jnp.zeros(1))
    assert padded(np.float32([1]), np.int64([0])).dtype == "float32"
    assert padded(np.float64([1 + 1e-12]), np.int64([0])) == 1 + 1e-12
    assert from_jax(jnp.negative)(np.int64([2**40])) == -(2**40)
    assert jnp.zeros(1).dtype == "float32"


def test_a_donated_argument_is_not_the_callers():
    double = from_jax(jax.jit(lambda x: 2 * x, donate_argnums=0))
    for x in [np.ones(64, "float32") for _ in range(16)]:  # some of which are aligned well enough to be shared
        assert (double(x) == 2 * x).all()


def test_integers_lists_attributes_and_several_outputs():
    def function(tables, rows, scale):
        picked = jnp.concatenate(tables)[rows] * scale
        return {"total": picked.sum(), "picked": (picked, rows + 1)}

    inputs = [oplab.lists(floats("3"), count=2), oplab.integers("4", low=0, high=5)]
    assert check(from_jax(function), inputs, attrs={"scale": oplab.choice(1, 2.5)}).passed


def test_no_grad_leaves_an_argument_out():
    def scaled(x, scale):
        return x * jax.lax.stop_gradient(scale)

    assert check(from_jax(scaled), [VECTOR] * 2).verdict == "fail"
    assert check(from_jax(scaled, no_grad=1), [VECTOR] * 2).passed


def test_either_framework_is_a_float64_reference_for_the_other():
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    ours, theirs = from_jax(jax.nn.sigmoid), from_torch(torch.sigmoid)
    for target, reference in ((ours, theirs), (theirs, ours)):
        report = check(target, reference=reference, reference_backward=reference.backward)
        assert report.passed
        assert not report.notes
    assert check(theirs, reference=from_jax(jax.nn.hard_sigmoid)).verdict == "fail"


def test_a_jitted_custom_vjp_reaches_a_worker():
    adapter, x = from_jax(jax.jit(doubling(lambda grad: 5 * grad))), np.float32([1])
    failure = check(adapter, oplab.Example(x, upstream=x), isolate=True).counterexample.failure
    assert (failure.part, failure.got.tolist()) == ("backward", [5])


def test_the_callers_settings_hold_in_the_worker():
    marked = from_jax(lambda x: x + (jax.config.jax_default_matmul_precision == "bfloat16"))
    with jax.default_matmul_precision("bfloat16"):
        assert check(marked, [np.float32([1])], reference=lambda x: x + 1, isolate=True).passed
    assert check(marked, [np.float32([1])], reference=np.copy, isolate=True).passed


def test_an_argument_that_jax_has_no_gradient_for_is_left_out():
    report = check(from_jax(jax.lax.betainc), oplab.Example(*np.float32([[2], [3], [0.3]])), reference=jax.lax.betainc)
    assert list(report.resolution) == ["forward", "backward"]
    assert "no gradient was given for a, b" in str(report)
