"""A catalogue operator as the specification of a kernel that someone else wrote."""

import numpy as np
import pytest

import oplab
from oplab import ops
from oplab.nesting import leaves

HEAD_SIZE_64 = {"sizes": {"d": 64}, "attrs": {"is_causal": True}, "dtype": "float16"}


def check(target, like, **keywords):
    return oplab.check(target, like=like, seed=0, examples=40, **keywords)


def scale_of(x, eps=1e-6):
    return 1 / np.sqrt((x * x).sum(1, keepdims=True) / max(x.shape[1], 1) + np.float32(eps))


def rms_norm(x, weight):
    return x * scale_of(x) * weight


def rms_norm_backward(grad, output, inputs):
    x, weight = inputs
    normal, weighted = x * scale_of(x), grad * weight
    by_x = (weighted - normal * (weighted * normal).sum(1, keepdims=True) / max(x.shape[1], 1)) * scale_of(x)
    return by_x, (grad * normal).sum(0)


def rms_norm_into(x, weight, out, eps):
    out[...] = x * scale_of(x, eps) * weight


@pytest.mark.parametrize("kernel", [rms_norm, rms_norm_into, lambda x: x * scale_of(x)])
def test_a_sound_norm_passes_however_it_takes_its_arguments(kernel):
    report = check(kernel, ops.rms_norm)
    assert report.passed, report


def test_an_eps_outside_the_root_is_found():
    report = check(lambda x, weight, eps: x / (1 / scale_of(x, 0) + np.float32(eps)) * weight, ops.rms_norm)
    assert report.verdict == "fail"
    assert report.counterexample.inputs[0].shape == (1, 1)


def test_a_backward_is_judged_by_the_borrowed_definition():
    report = check(rms_norm, ops.rms_norm, backward=rms_norm_backward)
    assert report.passed, report
    assert "backward" in report.resolution

    def forgets_the_scale(grad, output, inputs):
        return grad * inputs[1] * scale_of(inputs[0]), rms_norm_backward(grad, output, inputs)[1]

    assert check(rms_norm, ops.rms_norm, backward=forgets_the_scale).counterexample.failure.part == "backward"


def attention_64(q, k, v, diagonal=0):
    assert (q.shape[-1], q.dtype, k.shape[1]) == (64, "float16", q.shape[1])
    scores = q.astype("float32") @ k.astype("float32").swapaxes(2, 3) / 8
    scores[..., ~np.tri(*scores.shape[2:], diagonal, bool)] = -np.inf
    powers = np.exp(scores - scores.max(3, keepdims=True))
    return (powers / powers.sum(3, keepdims=True) @ v).astype("float16")


def test_attention_for_one_head_size_dtype_and_mask():
    report = check(lambda q, k, v: attention_64(q, k, v), ops.scaled_dot_product_attention, **HEAD_SIZE_64)
    assert report.passed, report


def test_a_peek_at_the_next_key_shrinks_within_the_limits():
    report = check(lambda q, k, v: attention_64(q, k, v, 1), ops.scaled_dot_product_attention, **HEAD_SIZE_64)
    assert [array.shape for array in report.counterexample.inputs] == [(1, 1, 1, 64), (1, 1, 2, 64), (1, 1, 2, 64)]


def test_a_range_narrows_the_values():
    def unshifted(x):
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    assert check(unshifted, ops.softmax).verdict == "fail"
    assert check(unshifted, ops.softmax, low=-20, high=20).passed


@pytest.mark.parametrize(
    ("kernel", "like", "keywords", "words"),
    [
        (lambda q, k: q, ops.scaled_dot_product_attention, {}, r"\(q, k\) does not agree with scaled_dot_\w+\(query"),
        (lambda x, weight, bias, mean, out: x, ops.rms_norm, {}, r"does not agree with rms_norm\(x, weight=None"),
        (lambda x: x, ops.group_norm, {}, "needs 'num_groups'; take it as a parameter"),
        (rms_norm, ops.rms_norm, {"attrs": {"epsilon": 0.1}}, "has no attribute 'epsilon'"),
        (rms_norm, ops.rms_norm, {"sizes": {"hidden": 64}}, "'hidden', but the sizes .* are: n, d"),
        (lambda x, weight, epsilon: x + epsilon, ops.rms_norm, {}, "taken for an output, but it returned a result"),
        (rms_norm, ops.rms_norm, {"dtype": "int32"}, "give a float dtype"),
        (rms_norm, np.sum, {}, "like must be an operator"),
    ],
)
def test_signatures_that_disagree_are_refused(kernel, like, keywords, words):
    with pytest.raises(oplab.DefinitionError, match=words):
        check(kernel, like, **keywords)


NARROWED = {
    "avg_pool": ({"h": 8}, {"kernel_size": 2, "stride": 2}),
    "binary_cross_entropy_with_logits": ({"d": 64}, {"reduction": "sum"}),
    "conv2d": ({"kernel_h": 3, "kernel_w": 3, "in_channels": 8}, {"stride": 1, "padding": 1, "groups": 1}),
    "cross_entropy": ({"classes": 64}, {"reduction": "none"}),
    "embedding_bag": ({"d": 64}, {"mode": "sum"}),
    "group_norm": ({"channels": 64}, {"num_groups": 32}),
    "layer_norm": ({"d": 64}, {"eps": 1e-6}),
    "log_softmax": ({"d": 64}, {"axis": -1}),
    "max_pool": ({"w": 64}, {"kernel_size": 3, "padding": 1}),
    "normalize": ({"d": 64}, {"p": 2, "axis": 1}),
    "rms_norm": ({"d": 64}, {"eps": 1e-5}),
    "rotary_embedding": ({"d": 64}, {"interleaved": True}),
    "scaled_dot_product_attention": ({"d": 64, "keys": lambda queries: queries}, {"is_causal": True}),
    "swiglu": ({"d": 64}, {}),
    "top_k": ({"d": 64}, {"k": 5, "axis": -1}),
}


@pytest.mark.parametrize("name", NARROWED)
def test_a_narrowed_specification_passes_a_right_kernel_and_fails_a_wrong_one(name):
    operator, (sizes, attrs) = getattr(ops, name), NARROWED[name]

    def right(*inputs, **attrs):
        return operator(*inputs, **attrs)

    def wrong(*inputs, **attrs):
        first, *others = leaves(operator(*inputs, **attrs))
        return (first * 1.02, *others) if others else first * np.float32(1.02)

    narrowing = {"like": operator, "sizes": sizes, "attrs": attrs, "dtype": "float32", "low": -4, "high": 4}
    oplab.verify(right, **narrowing, seed=0, examples=15)
    assert oplab.check(wrong, **narrowing, seed=0, examples=15).verdict == "fail"


def test_a_cross_entropy_that_forgets_the_ignored_targets_in_its_mean_fails():
    def forgetful(x, target):
        return ops.cross_entropy(x, target, reduction="sum") / np.float32(len(target))

    report = oplab.check(forgetful, like=ops.cross_entropy, seed=0)
    assert -100 in report.counterexample.inputs[1]
