"""The layers of networks beside PyTorch's: values, gradients and second derivatives."""

import numpy as np
import pytest

import oplab
from oplab import ops
from oplab.nesting import leaves

torch = pytest.importorskip("torch", reason="PyTorch, the peer here, is not installed")
F, T = torch.nn.functional, torch.tensor

CLASSES = np.int64([2, -100, 0, 3, 2])
CLASS_MAP = np.arange(12).reshape(2, 3, 2) % 4
CLASS_WEIGHTS = np.float64([0.5, 2, 1, 3])
PICKS = np.int64([4, 0, 2, 4, 1, 3])
VISIBLE = np.bool_([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [0, 1, 1, 0, 1]])
CASES = {}


def case(name, mine, theirs, *shapes, **attrs):
    """Both get the arrays, and then the attributes."""
    label = " ".join([name, *map(str, shapes), *(f"{key}={value}" for key, value in attrs.items())])
    CASES[label] = (lambda *xs: mine(*xs, **attrs), lambda *xs: theirs(*xs, **attrs), shapes)


def last_axes(function):
    return lambda x, *xs, normalized_shape=None, **attrs: function(x, normalized_shape or x.shape[-1:], *xs, **attrs)


case("layer_norm", ops.layer_norm, last_axes(F.layer_norm), (2, 3, 5), (5,), (5,))
case("layer_norm", ops.layer_norm, last_axes(F.layer_norm), (5,), eps=0.5)
case("layer_norm", ops.layer_norm, last_axes(F.layer_norm), (2, 3, 5), (3, 5), normalized_shape=(3, 5))
case("layer_norm", ops.layer_norm, last_axes(F.layer_norm), (200, 3), (3,), (3,))
case("rms_norm", ops.rms_norm, last_axes(F.rms_norm), (2, 3, 5), (5,), eps=1e-6)
case("rms_norm", ops.rms_norm, last_axes(F.rms_norm), (2, 3, 5), eps=0.5, normalized_shape=(3, 5))
for shapes in ([(2, 6, 3, 2), (6,), (6,)], [(3, 6), (6,)], [(2, 6, 2, 1, 3)]):
    case(
        "group_norm", ops.group_norm, lambda x, *xs, num_groups: F.group_norm(x, num_groups, *xs), *shapes, num_groups=2
    )
for p, axis, eps in [(2, 1, 1e-12), (1, -1, 1e-12), (2, 0, 2.0), (1, 1, 4.0)]:
    case(
        "normalize",
        ops.normalize,
        lambda x, p, axis, eps: F.normalize(x, p, axis, eps),
        (2, 3, 4),
        p=p,
        axis=axis,
        eps=eps,
    )
for shape, axis in [((3, 4), -1), ((2, 300), 1), ((2, 3, 4), 0), ((2, 3, 17), 1)]:
    case("log_softmax", ops.log_softmax, lambda x, axis: x.log_softmax(axis), shape, axis=axis)

for reduction in ("mean", "sum", "none"):
    for name, weight, smoothing in [
        ("plain", None, 0.0),
        ("weighted", CLASS_WEIGHTS, 0.0),
        ("smooth", CLASS_WEIGHTS, 0.2),
    ]:
        theirs = None if weight is None else T(weight)
        attrs = {"reduction": reduction, "label_smoothing": smoothing}
        for shape, target, ignored in [((5, 4), CLASSES, -100), ((2, 4, 3, 2), CLASS_MAP, 1), ((4,), np.array(2), 0)]:
            case(
                f"cross_entropy {name}",
                lambda x, t=target, w=weight, **attrs: ops.cross_entropy(x, t, w, **attrs),
                lambda x, t=target, w=theirs, **attrs: F.cross_entropy(x, T(t), w, **attrs),
                shape,
                ignore_index=ignored,
                **attrs,
            )
        case(
            f"cross_entropy soft {name}",
            lambda x, t, w=weight, **attrs: ops.cross_entropy(x, ops.sigmoid(t), w, **attrs),
            lambda x, t, w=theirs, **attrs: F.cross_entropy(x, t.sigmoid(), w, **attrs),
            *[(2, 4, 3)] * 2,
            **attrs,
        )
    case(
        "binary_cross_entropy_with_logits",
        lambda x, t, **attrs: ops.binary_cross_entropy_with_logits(
            x, ops.sigmoid(t), VISIBLE[:, :1] + 0.5, CLASS_WEIGHTS, **attrs
        ),
        lambda x, t, **attrs: F.binary_cross_entropy_with_logits(
            x, t.sigmoid(), T(VISIBLE[:, :1] + 0.5), pos_weight=T(CLASS_WEIGHTS), **attrs
        ),
        *[(3, 4)] * 2,
        reduction=reduction,
    )


def rotated(x, cos, sin, interleaved):
    """As a product of complex numbers."""
    pairs = x.unflatten(-1, (-1, 2)).unbind(-1) if interleaved else x.chunk(2, -1)
    turned = torch.view_as_real(torch.complex(*pairs) * torch.complex(cos, sin))
    return (turned if interleaved else turned.transpose(-1, -2)).flatten(-2)


case("swiglu", ops.swiglu, lambda gate, up: F.silu(gate) * up, (2, 3, 4), (2, 3, 4))
case("rotary_embedding", ops.rotary_embedding, rotated, (2, 3, 4, 6), (4, 3), (4, 3), interleaved=False)
case("rotary_embedding", ops.rotary_embedding, rotated, (2, 4, 3, 6), (4, 1, 3), (4, 1, 3), interleaved=True)


def attention(*inputs, **attrs):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # The one with a second derivative.
        return F.scaled_dot_product_attention(*inputs, **attrs)


HEADS = (2, 2, 3, 4), (2, 2, 5, 4), (2, 2, 5, 6)
case("attention", ops.scaled_dot_product_attention, attention, *HEADS)
case("attention", ops.scaled_dot_product_attention, attention, *HEADS, is_causal=True, scale=0.3)
case("attention", ops.scaled_dot_product_attention, attention, (140, 2), (135, 2), (135, 1), is_causal=True)
case("attention", ops.scaled_dot_product_attention, attention, *HEADS, (2, 1, 1, 5))
case("attention", ops.scaled_dot_product_attention, attention, (2, 3, 4), (1, 5, 4), (3, 1, 5, 2))
case("attention", ops.scaled_dot_product_attention, attention, (2, 6, 3, 4), *HEADS[1:], enable_gqa=True)
case(
    "attention with a query that sees nothing",
    lambda *xs: ops.scaled_dot_product_attention(*xs, VISIBLE),
    lambda *xs: attention(*xs, T(VISIBLE)),
    *HEADS,
)

for mode in ("sum", "mean", "max"):
    case(
        "embedding_bag",
        lambda weight, mode: ops.embedding_bag(PICKS, weight, np.int32([2, 0, 4]), mode=mode),
        lambda weight, mode: F.embedding_bag(T(PICKS), weight, T([0, 2, 2]), mode=mode),
        (5, 3),
        mode=mode,
    )
case(
    "embedding_bag of a matrix",
    lambda weight, scales: ops.embedding_bag(PICKS.reshape(2, 3), weight, None, scales, "sum"),
    lambda weight, scales: F.embedding_bag(T(PICKS).reshape(2, 3), weight, mode="sum", per_sample_weights=scales),
    (5, 3),
    (2, 3),
)
for k, axis, largest in [(3, -1, True), (4, 1, False), (1, 0, True)]:
    case(
        "top_k",
        lambda x, **attrs: ops.top_k(x, **attrs)[0],
        lambda x, k, axis, largest: x.topk(k, axis, largest)[0],
        (2, 4, 9),
        k=k,
        axis=axis,
        largest=largest,
    )
case("take_along_axis", lambda x: ops.take_along_axis(x, CLASS_MAP, 1), lambda x: x.gather(1, T(CLASS_MAP)), (2, 4, 2))

case("conv2d", ops.conv2d, F.conv2d, (2, 3, 5, 6), (4, 3, 3, 2), (4,))
case(
    "conv2d", ops.conv2d, F.conv2d, (2, 4, 7, 6), (6, 2, 3, 2), stride=(2, 1), padding=(1, 3), dilation=(1, 2), groups=2
)
case("conv2d", ops.conv2d, F.conv2d, (1, 3, 1, 2), (3, 1, 3, 3), stride=3, padding=2, groups=3)
case(
    "conv2d with uneven padding",
    lambda x, weight: ops.conv2d(x, weight, padding=((0, 1), (2, 0))),
    lambda x, weight: F.conv2d(F.pad(x, (2, 0, 0, 1)), weight),
    (2, 2, 4, 4),
    (3, 2, 2, 3),
)
for axes, shape in enumerate([(2, 3, 8), (2, 2, 7, 6), (1, 2, 5, 6, 7)], 1):
    largest, average = getattr(F, f"max_pool{axes}d"), getattr(F, f"avg_pool{axes}d")
    sliding = {"kernel_size": (3, 2, 3)[:axes], "stride": (2, 3, 2)[:axes], "padding": 1}
    case("max_pool", ops.max_pool, largest, shape, kernel_size=2)
    case("max_pool", ops.max_pool, largest, shape, **sliding, dilation=2, ceil_mode=True)
    case("avg_pool", ops.avg_pool, average, shape, **sliding, ceil_mode=True)
    case("avg_pool", ops.avg_pool, average, shape, **sliding, count_include_pad=False)
UNEVEN = {"kernel_size": 3, "stride": 2, "padding": ((2, 0), (1, 2))}
case(
    "max_pool uneven",
    lambda x: ops.max_pool(x, **UNEVEN),
    lambda x: F.max_pool2d(F.pad(x, (1, 2, 2, 0), value=-np.inf), 3, 2),
    (2, 2, 5, 6),
)
case(
    "avg_pool uneven",
    lambda x: ops.avg_pool(x, **UNEVEN),
    lambda x: F.avg_pool2d(F.pad(x, (1, 2, 2, 0)), 3, 2),
    (2, 2, 5, 6),
)

case("silu", ops.silu, F.silu, (3, 40))
case("softplus", ops.softplus, F.softplus, (3, 40))
case("gelu", ops.gelu, F.gelu, (3, 40), approximate="none")
case("gelu", ops.gelu, F.gelu, (3, 40), approximate="tanh")
case("cumsum", ops.cumsum, lambda x, axis: x.cumsum(axis), (2, 5, 3), axis=1)
case(
    "scatter_add",
    lambda x, rows: ops.scatter_add(x, PICKS, rows),
    lambda x, rows: x.index_add(0, T(PICKS), rows),
    (5, 2),
    (6, 2),
)


def arrays_of(shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(0, 2, shape) for shape in shapes]


def gradients_of(function):
    """Those of `sum(sin(function))`. The sine gives even a linear operator a second derivative."""

    def gradients(*xs):
        output, pullback = oplab.vjp(function, *xs)
        return pullback(ops.cos(output))

    return gradients


def assert_close(found, expected, tolerance):
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, wanted.detach().numpy(), rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name):
    mine, theirs, shapes = CASES[name]
    arrays = arrays_of(shapes)
    tensors = [T(array, requires_grad=True) for array in arrays]
    expected = theirs(*tensors)
    found = mine(*arrays), *gradients_of(mine)(*arrays)
    assert_close(found, (expected, *torch.autograd.grad(expected.sin().sum(), tensors)), 1e-10)


@pytest.mark.parametrize("name", [name for name in CASES if "embedding_bag" not in name])  # PyTorch has none for that.
def test_second_derivatives(name):
    mine, theirs, shapes = CASES[name]
    arrays = arrays_of(shapes)
    tensors = [T(array, requires_grad=True) for array in arrays]
    first = torch.autograd.grad(theirs(*tensors).sin().sum(), tensors, create_graph=True)
    expected = torch.autograd.grad(sum(each.square().sum() for each in first), tensors)

    def size_of_gradients(*xs):
        return ops.sum(ops.stack([ops.sum(ops.square(each)) for each in gradients_of(mine)(*xs)]))

    assert_close(oplab.vjp(size_of_gradients, *arrays)[1](np.float64(1)), expected, 1e-7)


@pytest.mark.parametrize("name", [name for name in CASES if "enable_gqa" not in name])
def test_a_gradient_graph_needs_no_sizes(name):
    mine, _, shapes = CASES[name]
    arrays, gradients = arrays_of(shapes), gradients_of(mine)
    graph = oplab.trace(gradients, *[oplab.TensorType("float64", [None] * len(shape)) for shape in shapes])
    for traced, eager in zip(leaves(graph(*arrays)), gradients(*arrays), strict=True):
        np.testing.assert_allclose(traced, eager, rtol=1e-10, atol=1e-12, strict=True)


def test_infinities_and_nan_are_treated_alike():
    x = np.float32([[-np.inf, -np.inf], [np.inf, 0], [np.nan, 0], [-np.nan, 0], [-np.inf, 3], [1e30, 1e30]])
    target = np.int64([0, 1, 1, -100, 1, 0])
    columns, rows = np.tile(x.T, 4), np.tile(x, 100)
    pairs = [
        (ops.log_softmax(x), T(x).log_softmax(1)),
        (ops.log_softmax(rows), T(rows).log_softmax(1)),
        (ops.log_softmax(columns, 0), T(columns).log_softmax(0)),
        (ops.cross_entropy(x, target, reduction="none"), F.cross_entropy(T(x), T(target), reduction="none")),
        (ops.cross_entropy(x[4:5], target[3:4]), F.cross_entropy(T(x[4:5]), T(target[3:4]))),
        (ops.max_pool(x[None], 2), F.max_pool1d(T(x[None]), 2)),
        (ops.top_k(x, 2)[0], T(x).topk(2)[0]),
        (ops.top_k(x, 1, largest=False)[0], T(x).topk(1, largest=False)[0]),
    ]
    assert_close(*zip(*pairs, strict=True), 1e-6)


def test_the_first_of_tied_maxima_in_a_window_gets_the_gradient():
    x = np.arange(50.0).reshape(1, 2, 5, 5) // 4 % 2
    tensor = T(x, requires_grad=True)
    output, pullback = oplab.vjp(lambda x: ops.max_pool(x, 3, 1, 1), x)
    assert_close(pullback(np.ones_like(output)), torch.autograd.grad(F.max_pool2d(tensor, 3, 1, 1).sum(), tensor), 0)
