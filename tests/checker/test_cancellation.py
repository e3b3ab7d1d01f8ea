"""Sound kernels whose results are what is left of terms that cancel."""

import ml_dtypes
import numpy as np
import pytest

import oplab
from oplab.operators import registry
from tests.checker.kernels import softmax


def normal(mean, spread):
    return np.float32(np.random.default_rng(abs(int(mean))).normal(mean, spread, (1, 1, 257, 257)))


def call(*inputs, upstream=None, **attrs):
    return oplab.Example(*inputs, attrs=attrs, upstream=upstream)


ONE_BY_ONE, TALL = np.ones((1, 1)), np.ones((6147, 1, 1, 1), "float32")
CASES = {
    "the reference's rounding is no jump": ("layer_norm_backward", call(ONE_BY_ONE, ONE_BY_ONE, None, centered=False)),
    "an axis of one": (
        "normalize_backward",
        call(*np.float32([[[1.2]], [[-5e-6]]]), upstream=np.float32([[1]]), axis=-1),
    ),
    "groups of one": (
        "group_norm_backward",
        call(*np.float32([1, 6, 0, 4]).reshape(2, 1, 2, 1, 1), np.float32([0, 3.1635537]), num_groups=2),
    ),
    "many groups of one": ("group_norm_backward", call(TALL * 7, TALL * 0, np.float32([1.33]), num_groups=1)),
    "a large example": ("group_norm_backward", call(normal(0.6, 1e-4), normal(-368, 0.02), None, num_groups=1)),
    "a mean that float32 cannot hold": (
        "group_norm_backward",
        call(*np.float32([1, 1, 1042.2214, 1049.7914]).reshape(2, 1, 1, 1, 2), None, num_groups=1),
    ),
    "a sum over three axes": (
        "group_norm",
        call(np.random.default_rng(0).integers(-2, 3, (1, 65, 70, 64)).astype("f8"), None, None, num_groups=1),
    ),
    "a flat entry tied to another": (
        "group_norm",
        call(np.float32([[-2.5]]), *np.float32([[10], [-2.5]]), upstream=np.float32([[0.52550715]]), num_groups=1),
    ),
    "a slope only inside eps": (
        "normalize_backward",
        call(
            *np.array([[[0, 0], [0, 0]], [[0, 0], [0, 1]]], ml_dtypes.bfloat16),
            upstream=np.array([[1, 1], [0, 0]], ml_dtypes.bfloat16),
            p=1.0,
            axis=-1,
        ),
    ),
}


@pytest.mark.parametrize(("name", "example"), CASES.values(), ids=CASES)
def test_it_is_not_accused(name, example):
    report = oplab.check(registry.lookup(name), example, examples=1, seed=0)
    assert report.verdict == "pass", report


@pytest.mark.parametrize("reference", [lambda x: np.ones_like(np.asarray(x)), None], ids=["opaque", "none"])
@pytest.mark.parametrize(
    ("gradient", "expected"),
    [
        (lambda g: (g.astype("f8") * 9.1 - g * np.float32(9.1)) * 1e4, "pass"),
        (lambda g: g * 1e-3, "fail"),
        (lambda g: np.full_like(g, 1e-3), "fail"),
    ],
    ids=["a fused multiply-add", "a leak", "a constant"],
)
def test_where_the_function_is_flat_only_rounding_is_excused(gradient, expected, reference):
    report = oplab.check(
        np.ones_like,
        oplab.Example(np.float32([1]), upstream=np.float32([0.551])),
        reference=reference,
        backward=lambda g, y, i: (gradient(g).astype("f4"),),
    )
    assert report.verdict == expected


def test_a_backward_from_a_saved_output_under_an_opaque_reference():
    def backward(grad, y, inputs):
        wide, saved = grad.astype("f4"), y.astype("f4")
        return ((saved * (wide - (wide * saved).sum(-1, keepdims=True))).astype("f2"),)

    example = oplab.Example(np.float16([[5012, 0, 5020]]), upstream=np.float16([[1, 0, 1]]))
    assert oplab.check(softmax, example, reference=lambda x: softmax(np.asarray(x)), backward=backward).passed
