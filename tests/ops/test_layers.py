"""The layers in forms that their descriptions omit, on large inputs, and on likely mistakes."""

import numpy as np
import pytest
from oplab_kernels.cpu import attention, convolution, threads

import oplab
from oplab import InputError, floats, ops
from oplab.nesting import leaves
from oplab.operators.registry import lookup

SMALL = {"low": -10, "high": 10, "dtype": ("float32", "float16")}
SPACE = {"n": range(3), "c": range(3), "space": range(3, 9)}
UNEVEN = {"kernel_size": 3, "stride": oplab.number(1, 4), "padding": [(2, 1)], "ceil_mode": oplab.choice(False, True)}
OTHER_FORMS = {
    "avg_pool": ([floats("n c *space", rank=range(3, 6), sizes=SPACE)], UNEVEN),
    "max_pool": ([floats("n c *space", rank=range(3, 6), sizes=SPACE)], UNEVEN),
    "cross_entropy": (
        [floats("n c w", **SMALL), floats("n c w", **SMALL | {"low": 0, "high": 1})],
        {"reduction": oplab.choice("mean", "none"), "label_smoothing": oplab.choice(0.0, 0.25)},
    ),
    "scaled_dot_product_attention": (
        [floats(dims, **SMALL) for dims in ("q d", "k d", "k e", "q k")],
        {"is_causal": oplab.choice(False, True)},
    ),
}


@pytest.mark.parametrize("name", OTHER_FORMS)
def test_other_ranks_uneven_padding_soft_labels_and_added_masks(name):
    inputs, attrs = OTHER_FORMS[name]
    oplab.verify(getattr(ops, name), inputs, attrs=attrs, seed=0, examples=25)


rng = np.random.default_rng(0)
X = rng.normal(size=(1500, 36)).astype("float32")
IMAGES, HEADS = X.reshape(15, 4, 25, 36), X.reshape(2, 3, 250, 36)
FILTERS, CLASSES = X[:4].reshape(4, 4, 3, 3), rng.integers(0, 4, (15, 25, 36))
LARGE = {
    "add_along_axis": ((IMAGES[:, :2], CLASSES[:, None].repeat(2, 1), IMAGES), {"axis": 1}),
    "avg_pool": ((IMAGES,), {"kernel_size": 3}),
    "avg_pool_backward": ((IMAGES, IMAGES), {"kernel_size": 3, "stride": 1, "padding": 1}),
    "binary_cross_entropy_with_logits": ((X, X % 1), {}),
    "conv2d": ((IMAGES, FILTERS), {"padding": 1}),
    "conv2d_input_gradient": ((IMAGES, FILTERS, IMAGES), {"padding": 1}),
    "conv2d_weight_gradient": ((IMAGES, IMAGES, FILTERS), {"padding": 1}),
    "cross_entropy": ((IMAGES, CLASSES), {"reduction": "none"}),
    "cross_entropy_backward": ((IMAGES[:, 0], IMAGES, CLASSES), {}),
    "embedding_bag": ((CLASSES[0], X), {}),
    "group_norm": ((IMAGES, X[0, :4], X[1, :4]), {"num_groups": 2}),
    "group_norm_backward": ((X[::-1], X, X[0]), {"num_groups": 3}),
    "layer_norm_backward": ((X[::-1], X, X[0]), {}),
    "log_softmax": ((X.reshape(5, -1),), {}),
    "log_softmax_backward": ((X, -abs(X)), {}),
    "max_pool_positions": ((IMAGES,), {"kernel_size": 3}),
    "normalize": ((X,), {}),
    "rotary_embedding": ((HEADS, X[:250, :18], X[:250, 18:]), {}),
    "scaled_dot_product_attention": ((HEADS, HEADS[::-1], HEADS, X[:250, 0] > -1), {"is_causal": True}),
    "swiglu": ((X, X[::-1]), {}),
    "top_k": ((X.round(1).reshape(10, -1),), {"k": 100}),
}


@pytest.mark.parametrize("name", LARGE)
def test_threads_do_not_change_a_bit_nor_blocks_the_answer(name, monkeypatch):
    operator, (inputs, attrs) = lookup(name), LARGE[name]
    monkeypatch.setattr(convolution, "_UNFOLDED_BYTES", 300_000)
    monkeypatch.setattr(attention, "_SCORES", 70_000)
    alone = leaves(operator(*inputs, **attrs))
    monkeypatch.setattr(threads, "COUNT", 7)
    monkeypatch.setattr(threads, "BYTES_PER_THREAD", 64)
    expected = operator.definition(*(x.astype(float) if x.dtype.kind == "f" else x for x in inputs), **attrs)
    for shared, single, wanted in zip(leaves(operator(*inputs, **attrs)), alone, leaves(expected), strict=True):
        np.testing.assert_array_equal(shared, single, strict=True)
        np.testing.assert_allclose(shared, wanted, atol=0 if wanted.dtype.kind == "i" else 1e-5 * abs(wanted).max())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.layer_norm(X, (36,)), "give sizes by name"),
        (lambda: ops.rms_norm(X, X[0, :5]), r"it must be \[36\]"),
        (lambda: ops.group_norm(IMAGES, num_groups=3), "x has 4 channels"),
        (lambda: ops.cross_entropy(X[:2], np.int64([0, 36])), "target holds 36"),
        (lambda: ops.cross_entropy(X[:2], np.int64([0, -1])), "target holds -1"),
        (lambda: ops.conv2d(IMAGES, FILTERS, groups=2), "takes 4 in each of 2"),
        (lambda: ops.conv2d(IMAGES, FILTERS, dilation=20), "the window spans 41"),
        (lambda: ops.max_pool(IMAGES, 2, padding=2), "would fill a window"),
        (lambda: ops.embedding_bag(CLASSES[0, 0], X, np.int64([0, 10])), "for offsets"),
        (lambda: ops.rotary_embedding(X, X, X), "a column for each pair"),
        (lambda: ops.scaled_dot_product_attention(HEADS, *[HEADS[:, :2]] * 2), "do not broadcast"),
        (lambda: ops.top_k(X, 37), "has 36 elements"),
    ],
)
def test_a_likely_mistake_is_explained(call, message):
    with pytest.raises(InputError, match=message):
        call()
