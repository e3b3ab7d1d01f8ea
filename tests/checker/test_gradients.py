"""Verdicts on a backward: at kinks, with noisy values, when it gives nothing, and for second derivatives."""

import numpy as np
import pytest

import oplab
from oplab import Example, floats, ops
from tests.checker.kernels import normal, verdict


def leaky(x):
    return np.maximum(x, x / 4)


def unseen(function):
    """The same where oplab cannot follow it, so that it has only differences."""
    return lambda x: function(np.asarray(x))


@pytest.mark.parametrize("reference", [leaky, unseen(leaky), None], ids=["derivative", "differences", "no reference"])
@pytest.mark.parametrize(
    ("at_zero", "expected"), [(0, "fail"), (0.24, "fail"), (0.25, "pass"), (0.7, "pass"), (1, "pass"), (1.01, "fail")]
)
def test_a_subgradient_lies_between_the_one_sided_slopes(reference, at_zero, expected):
    def backward(grad, y, inputs):
        return (grad * np.float32([0.25, at_zero, 1])[np.sign(inputs[0]).astype(int) + 1],)

    assert verdict(leaky, Example(np.float32([-2, 0, 3])), reference=reference, backward=backward) == expected


@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (1.001, "fail")])
def test_every_entry_is_compared_however_small_its_share(factor, expected):
    def backward(grad, y, inputs):
        gradient = grad * np.cos(inputs[0])
        gradient[41_234] *= factor
        return (gradient,)

    assert verdict(np.sin, Example(normal(50_000) / 4), reference=np.sin, backward=backward) == expected


@pytest.mark.parametrize("reference", [np.tanh, None])
def test_a_backward_that_gives_only_none_is_inconclusive(reference):
    report = oplab.check(np.tanh, [floats("n")], reference=reference, backward=lambda g, y, i: (None,), examples=30)
    assert report.verdict == "inconclusive"
    assert "no gradient could be judged: the backward gave none" in report.summary


@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (1.0001, "fail")])
def test_a_reference_backward_is_the_derivative_even_where_the_function_is_flat(factor, expected):
    def straight_through(grad, y, inputs):
        return (grad.copy(),)

    options = {"reference": np.rint, "reference_backward": straight_through}
    assert verdict(np.rint, [floats("n")], backward=lambda g, y, i: (g * np.float32(factor),), **options) == expected


def contraction(x):
    """Solves y = x + sin(y) / 2, to a tolerance."""
    y = np.zeros_like(x)
    while np.any(abs((following := x + np.sin(y) / 2) - y) > 1e-6):
        y = following
    return following


@pytest.mark.parametrize("reference", [contraction, None])
@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (1.01, "fail")])
def test_a_solver_that_stops_has_the_gradient_of_what_it_solves(reference, factor, expected):
    def implicit(grad, y, inputs):
        return (factor * grad / (1 - np.cos(y) / 2),)

    inputs = [floats("n", dtype="float64", low=-3, high=3, sizes={"n": range(1, 9)})]
    assert verdict(contraction, inputs, reference=reference, backward=implicit, examples=10) == expected


def torch_sine(slope):
    torch = pytest.importorskip("torch")

    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(context, grad):
            return grad * slope(*context.saved_tensors)

    return oplab.adapters.from_torch(Sine.apply)


NARROW = [floats("n", low=-3, high=3)]


@pytest.mark.parametrize("reference", [np.sin, "torch", None])
@pytest.mark.parametrize(("error", "expected"), [(0, "pass"), (0.01, "fail")])
def test_a_second_derivative_in_pytorch(reference, error, expected):
    kernel = torch_sine(lambda x: (x + error * (x - x.detach())).cos())
    reference = oplab.adapters.from_torch(lambda x: x.sin()) if reference == "torch" else reference
    assert verdict(kernel, NARROW, reference=reference, examples=10) == "pass"
    report = oplab.check(kernel, NARROW, reference=reference, order=2, seed=0, examples=20)
    assert report.verdict == expected, report
    assert ("second derivative right" if report.passed else "in the second derivative, the gradient of") in str(report)


def test_a_backward_that_cannot_be_differentiated_has_no_second_derivative_to_pass():
    torch = pytest.importorskip("torch")

    class Double(torch.autograd.Function):
        forward = staticmethod(lambda context, x: 2 * x)
        backward = staticmethod(torch.autograd.function.once_differentiable(lambda context, grad: 2 * grad))

    report = oplab.check(oplab.adapters.from_torch(Double.apply), NARROW, order=2, examples=10)
    assert (report.verdict, report.summary[:37]) == ("inconclusive", "no second derivative could be judged:")


@pytest.mark.parametrize(("is_stopped", "expected"), [(False, "pass"), (True, "fail")])
def test_a_second_derivative_in_jax(is_stopped, expected):
    jax = pytest.importorskip("jax")
    sine = jax.custom_jvp(lambda x: jax.numpy.sin(x))
    sine.defjvps(lambda tangent, y, x: tangent * jax.numpy.cos(jax.lax.stop_gradient(x) if is_stopped else x))
    kernel, reference = map(oplab.adapters.from_jax, (sine, jax.numpy.sin))
    assert verdict(kernel, Example(normal(5)), reference=reference, order=2) == expected


@pytest.mark.parametrize("is_graph", [False, True])
def test_operators_and_graphs_have_second_derivatives(is_graph):
    target = oplab.trace(lambda x: ops.tanh(x) * x, np.ones(3, "float32")) if is_graph else ops.tanh
    report = oplab.check(target, order=2, seed=0, examples=20)
    assert (report.verdict, list(report.resolution)) == ("pass", ["forward", "backward", "second derivative"])


@pytest.mark.parametrize(("order", "words"), [(2, "PyTorch or JAX"), (3, "must be 1, or 2")])
def test_an_order_that_cannot_be_judged_is_refused(order, words):
    with pytest.raises(oplab.DefinitionError, match=words):
        oplab.check(np.sin, NARROW, backward=lambda g, y, i: (g * np.cos(i[0]),), order=order)


@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (2, "fail")])
def test_each_argument_of_a_jax_reference_is_judged(factor, expected):
    pytest.importorskip("jax")
    options = {"reference": oplab.adapters.from_jax(lambda a, b: a * b), "isolate": False}
    example = Example(normal(3), normal(3, seed=1))
    assert verdict(np.multiply, example, backward=lambda g, y, i: (g * i[1], factor * g * i[0]), **options) == expected


def test_a_mismatch_that_differences_cannot_settle_is_no_pass():
    x = normal(3)

    def only_there(values):
        assert np.array_equal(values, x)
        return 2 * values

    report = oplab.check(lambda x: 2 * x, Example(x), reference=only_there, backward=lambda g, y, i: (3 * g,))
    assert report.verdict == "inconclusive"
    assert "not finite close by" in report.summary


def test_having_no_backward_differs_from_having_one_that_gives_none():
    torch = pytest.importorskip("torch")

    class Forgetful(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x.sin())
        backward = staticmethod(lambda context, grad: None)

    from_torch = oplab.adapters.from_torch
    assert verdict(from_torch(Forgetful.apply), NARROW, reference=np.sin) == "inconclusive"
    assert verdict(from_torch(Forgetful.apply, no_grad=0), NARROW, reference=np.sin) == "pass"
    assert verdict(from_torch(lambda x: x.detach().sin()), NARROW, reference=np.sin) == "pass"
