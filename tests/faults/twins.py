"""Sound operators, and twins with one fault of a kind that has shipped in some public library."""

import numpy as np

from oplab import floats, indices, integers, lengths
from tests.faults.model import sound

CASES = []


def rows(x):
    return x.sum(-1, keepdims=True)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def like(values, x):
    return np.asarray(values, x.dtype)


# Overflow and underflow inside a formula


def logsumexp(x):
    peak = x.max(-1, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    return (peak + np.log(rows(np.exp(x - peak))))[:, 0]


def running_logsumexp(x):
    peak, total = np.full(len(x), -np.inf, x.dtype), np.zeros(len(x), x.dtype)
    for block in np.array_split(x, max(x.shape[1] // 4, 1), axis=1):
        new = np.maximum(peak, block.max(-1))
        total = total * np.exp(peak - new) + np.exp(block - new[:, None]).sum(-1)
        peak = new
    return np.where(np.isfinite(peak), peak + np.log(total), logsumexp(x))


# Past this range the output rounds to the maximum, and this backward then counts a tie twice.
op = sound(
    "logsumexp",
    [floats("n d", low=-1e4, high=1e4)],
    logsumexp,
    lambda g, y, i: (g[:, None] * np.exp(i[0] - y[:, None]),),
)
CASES += [
    op,
    op.broken("unshifted", 1, "magnitude", forward=lambda x: np.log(np.exp(x).sum(-1)) + 0 * x.max(-1)),
    op.broken(
        "gradient-unshifted", 1, "magnitude", backward=lambda g, y, i: (g[:, None] * np.exp(i[0]) / rows(np.exp(i[0])),)
    ),
]
op = sound("masked_logsumexp", [floats("n d", nonfinite=True)], logsumexp)
CASES += [op, op.broken("leading-run-of-minus-inf", 8, "nonfinite", forward=running_logsumexp)]

op = sound(
    "silu", [floats("n")], lambda x: x * sigmoid(x), lambda g, y, i: (g * sigmoid(i[0]) * (1 + i[0] * sigmoid(-i[0])),)
)
CASES += [
    op,
    op.variant(
        "by-output",
        inputs=[floats("n", low=-1e4, high=1e4)],
        backward=lambda g, y, i: (g * (y + sigmoid(i[0]) * (1 - y)),),
    ),
    op.broken("inf-over-inf", 1, "magnitude", forward=lambda x: x * np.exp(x) / (1 + np.exp(x))),
    op.broken("product-rule-forgotten", 1, backward=lambda g, y, i: (g * sigmoid(i[0]),)),
]

op = sound(
    "half_norm",
    [floats("n", dtype="float16", low=-1000, high=1000)],
    lambda x: like(np.sqrt((x.astype("f8") ** 2).sum()), x),
)
CASES += [
    op,
    op.broken("squares-in-half", 1, "magnitude", forward=lambda x: like(np.sqrt((x * x).astype("f8").sum()), x)),
]


def gelu(x):
    return x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def gelu_backward(cubic):
    def backward(g, y, inputs):
        (x,) = inputs
        t = np.tanh(0.7978845608 * (x + 0.044715 * x**3))
        return (g * ((1 + t) / 2 + x / 2 * (1 - t * t) * 0.7978845608 * (1 + cubic * 0.044715 * x * x)),)

    return backward


op = sound("gelu", [floats("n")], gelu, gelu_backward(3))
CASES += [
    op,
    op.broken("cubic-not-differentiated", 1, backward=gelu_backward(1)),
    op.broken("mistyped-constant", 1, forward=lambda x: x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.04715 * x**3)))),
]

# Gradients that are tiny, or wrong at one point

op = sound(
    "faint_sine", [floats("n", low=-5, high=5)], lambda x: 1e-9 * np.sin(x), lambda g, y, i: (g * 1e-9 * np.cos(i[0]),)
)
CASES += [
    op,
    op.broken("sign-flipped", 1, backward=lambda g, y, i: (g * -1e-9 * np.cos(i[0]),)),
    op.broken("zero-gradient", 1, backward=lambda g, y, i: (0 * g,)),
]


def norm_backward(g, y, inputs):
    return (g[:, None] * inputs[0] / np.where(y == 0, 1, y)[:, None],)


op = sound("row_norm", [floats("n d")], lambda x: np.sqrt((x * x).sum(1)), norm_backward)
CASES += [op, op.broken("nan-at-origin", 1, "value", backward=lambda g, y, i: (g[:, None] * i[0] / y[:, None],))]


def product_backward(g, y, inputs):
    (x,) = inputs
    return (g[:, None] * np.stack([x[:, 1] * x[:, 2], x[:, 0] * x[:, 2], x[:, 0] * x[:, 1]], 1),)


op = sound("product", [floats("n 3", low=-100, high=100)], lambda x: x.prod(1), product_backward)
CASES += [
    op,
    op.broken(
        "zero-loses-its-gradient",
        3,
        "value",
        backward=lambda g, y, i: (np.where(i[0] == 0, 0, (g * y)[:, None] / i[0]),),
    ),
]

op = sound("abs", [floats("n")], np.abs, lambda g, y, i: (g * np.sign(i[0]),))
CASES += [
    op,
    op.variant("one-at-zero", backward=lambda g, y, i: (np.where(i[0] >= 0, g, -g),)),
    op.broken("two-at-zero", 1, "value", backward=lambda g, y, i: (np.where(i[0] == 0, 2 * g, g * np.sign(i[0])),)),
]

op = sound(
    "elu",
    [floats("n")],
    lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))),
    lambda g, y, i: (np.where(y > 0, g, g * (y + 1)),),
)
CASES += [
    op,
    op.broken("neither-branch-at-zero", 1, "value", backward=lambda g, y, i: (g * (y > 0) + g * (y + 1) * (y < 0),)),
]

op = sound("round", [floats("n")], np.rint, lambda g, y, i: (np.zeros_like(g),))
CASES += [
    op,
    op.broken("halves-round-up", 1, "value", forward=lambda x: np.where(x % 1 == 0.5, np.ceil(x), np.rint(x))),
]

op = sound(
    "huber",
    [floats("n"), floats("n")],
    lambda a, b: np.where(abs(a - b) < 1, (a - b) ** 2 / 2, abs(a - b) - 0.5),
    lambda g, y, i: (g * np.clip(i[0] - i[1], -1, 1), -g * np.clip(i[0] - i[1], -1, 1)),
)
CASES += [op, op.broken("target-not-negated", 2, backward=lambda g, y, i: (g * np.clip(i[0] - i[1], -1, 1),) * 2)]

# Ties

op = sound("maximum", [floats("n"), floats("n")], np.maximum, lambda g, y, i: (g * (i[0] >= i[1]), g * (i[0] < i[1])))
CASES += [
    op,
    op.variant(
        "ties-split", backward=lambda g, y, i: tuple(g * like(np.sign(a - b) + 1, g) / 2 for a, b in (i, i[::-1]))
    ),
    op.broken("ties-to-both", 2, "ties", backward=lambda g, y, i: (g * (i[0] >= i[1]), g * (i[0] <= i[1]))),
    op.broken("ties-to-neither", 2, "ties", backward=lambda g, y, i: (g * (i[0] > i[1]), g * (i[0] < i[1]))),
]

op = sound("argmin", [floats("n d", sizes={"d": range(1, 7000)})], lambda x: np.argsort(x, kind="stable")[:, 0])
CASES += [
    op,
    op.broken("last-of-a-tie", 2, "ties", forward=lambda x: x.shape[1] - 1 - x[:, ::-1].argmin(1)),
    op.broken("index-in-a-byte", 257, "size", forward=lambda x: x.argmin(1).astype("u1").astype("i8")),
]


def sort_backward(g, y, inputs):
    grad = np.empty(g.shape, g.dtype)
    grad[np.argsort(inputs[0], kind="stable")] = g
    return (grad,)


op = sound("sort", [floats("n")], np.sort, sort_backward)
CASES += [op, op.broken("permutation-not-inverted", 3, backward=lambda g, y, i: (g[np.argsort(i[0], kind="stable")],))]


def pick(position):
    def backward(g, y, inputs):
        grad = np.zeros(inputs[0].shape, g.dtype)
        for where in position(inputs[0]):
            grad[where] += g
        return (grad,)

    return backward


CASES += [
    sound(
        "lower_median",
        [floats("n")],
        lambda x: np.sort(x)[(len(x) - 1) // 2],
        pick(lambda x: [np.argsort(x)[(len(x) - 1) // 2]]),
    ),
    sound(
        "largest_magnitude",
        [floats("n")],
        lambda x: abs(x).max(),
        lambda g, y, i: (pick(lambda x: [abs(x).argmax()])(g, y, i)[0] * np.sign(i[0]),),
    ),
]

# Empty axes and tails

op = sound("column_sum", [floats("n d")], lambda x: x.sum(0), lambda g, y, i: (np.tile(g, (len(i[0]), 1)),))
CASES += [
    op,
    op.variant("one-by-one", forward=lambda x: np.cumsum(np.vstack([np.zeros((1, x.shape[1]), x.dtype), x]), 0)[-1]),
    op.variant("backwards", forward=lambda x: x[::-1].sum(0)),
    op.broken("starts-from-the-first-row", 0, "size", forward=lambda x: x[0] + x[1:].sum(0)),
    op.broken("unrolled-by-eight", 9, "size", forward=lambda x: x[: len(x) if len(x) < 8 else len(x) // 8 * 8].sum(0)),
    op.broken("at-most-1024-rows", 1025, "size", forward=lambda x: x[:1024].sum(0)),
]


def transpose_in_tiles(x):
    out = x.T.copy()
    out[64:, 64:] = x[64:, 64:].reshape(out[64:, 64:].shape[::-1])[::-1].T if min(x.shape) > 65 else 0
    return out


def matmul_restarting_in_the_second_tile(a, b):
    out = a @ b
    out[32:, 32:] *= 2
    return out


op = sound("transpose", [floats("n d")], lambda x: x.T.copy(), lambda g, y, i: (g.T.copy(),))
CASES += [op, op.broken("second-tile-of-both", 65 * 65, "size", forward=transpose_in_tiles)]
op = sound("matmul", [floats("m k"), floats("k n")], np.matmul, lambda g, y, i: (g @ i[1].T, i[0].T @ g))
CASES += [
    op,
    op.variant("by-einsum", forward=lambda a, b: np.einsum("mk,kn->mn", a, b)),
    op.broken("corner-tile-added-twice", 66, "size", forward=matmul_restarting_in_the_second_tile),
    op.broken("operands-in-bfloat16", 2, forward=lambda a, b: (a.view("u4") & 0xFFFF0000).view("f4") @ b),
]

# Layouts, of inputs and of the upstream gradient

op = sound("scale", [floats("n d")], lambda x: 3 * x, lambda g, y, i: (3 * g,))
CASES += [
    op,
    op.broken("memory-order", 4, "layout", forward=lambda x: 3 * np.ravel(x, "K").reshape(x.shape)),
    op.broken(
        "negative-stride-made-positive", 2, "layout", forward=lambda x: 3 * (x[:, ::-1] if x.strides[1] < 0 else x)
    ),
    op.broken(
        "stride-taken-for-one",
        2,
        "layout",
        forward=lambda x: (
            3 * (np.lib.stride_tricks.as_strided(x, strides=(x.strides[0], 4)) if x.strides[1] > 4 else x)
        ),
    ),
    op.broken(
        "upstream-in-memory-order", 4, "layout", backward=lambda g, y, i: (3 * np.ravel(g, "K").reshape(g.shape),)
    ),
    op.broken(
        "broadcast-upstream-read-once",
        2,
        "layout",
        backward=lambda g, y, i: (3 * g * (np.arange(g.shape[1]) == 0 if g.strides[1] == 0 else True),),
    ),
    op.broken(
        "upstream-taken-for-uniform", 2, backward=lambda g, y, i: (np.full_like(i[0], 3 * g.flat[0] if g.size else 0),)
    ),
    op.broken("scales-upstream-in-place", 1, backward=lambda g, y, i: (np.multiply(g, 3, out=g),)),
    op.broken("scales-input-in-place", 1, forward=lambda x: np.multiply(x, 3, out=x)),
]

# Narrow accumulators and indices


def mean_in(dtype):
    return lambda x: like(np.cumsum(x.astype(dtype))[-1] / len(x), x)


op = sound("bfloat_mean", [floats("n", dtype="bfloat16", low=0, high=4)], mean_in("f4"), reference=mean_in("f8"))
CASES += [op, op.broken("accumulates-in-bfloat16", 100, "size", forward=mean_in("bfloat16"))]

op = sound("byte_sum", [integers("n", dtype="int8")], lambda x: x.sum(dtype="i8"))
CASES += [op, op.broken("accumulates-in-a-byte", 2, forward=lambda x: x.sum(dtype="i1").astype("i8"))]


def scatter(values, where, table):
    out = table.copy()
    np.add.at(out, where, values)
    return out


def scatter_buffered(values, where, table):
    out = table.copy()
    out[where] += values
    return out


op = sound(
    "scatter_add",
    [floats("k"), indices("k", below="n"), floats("n")],
    scatter,
    lambda g, y, i: (g[i[1]], None, g.copy()),
)
CASES += [
    op,
    op.broken("repeats-count-once", 5, "ties", forward=scatter_buffered),
    op.broken(
        "index-in-16-bits", 32771, "size", forward=lambda v, w, t: scatter(v, w.astype("i2") % max(len(t), 1), t)
    ),
]

# Cells never written, and broadcast axes


def segment_max(x, counts, make=np.zeros):
    out = make(len(counts), x.dtype)
    starts = np.cumsum(counts) - counts
    if x.size:
        out[counts > 0] = np.maximum.reduceat(x, starts[counts > 0])
    return out


def causal_copy(x, make):
    out = make(x.shape, x.dtype)
    lower = np.tri(*x.shape, dtype=bool)
    out[lower] = x[lower]
    return out


op = sound("segment_max", [floats("n"), lengths("b", total="n")], segment_max)
CASES += [op, op.broken("empty-segment-unwritten", 1, "value", forward=lambda x, n: segment_max(x, n, np.empty))]
op = sound("tril", [floats("n d")], lambda x: causal_copy(x, np.zeros), lambda g, y, i: (np.tril(g),))
CASES += [op, op.broken("upper-half-unwritten", 2, "size", forward=lambda x: causal_copy(x, np.empty))]

op = sound("row_scale", [floats("n d"), floats("n 1")], np.multiply, lambda g, y, i: (g * i[1], rows(g * i[0])))
CASES += [
    op,
    op.broken("axis-not-reduced", 2, backward=lambda g, y, i: (g * i[1], g * i[0])),
    op.broken("mean-for-sum", 3, backward=lambda g, y, i: (g * i[1], rows(g * i[0]) / max(g.shape[1], 1))),
]

# Backwards that cancel


def inverse_rms(x):
    return 1 / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


def rms_backward(g, y, inputs):
    x, w = inputs
    unit = x * inverse_rms(x)
    return inverse_rms(x) * (g * w - unit * (g * w * unit).mean(-1, keepdims=True)), (g * unit).sum(0)


op = sound(
    "rms_norm",
    [floats("n d", sizes={"d": range(1, 5000)}), floats("d")],
    lambda x, w: x * inverse_rms(x) * w,
    rms_backward,
)
CASES += [
    op,
    op.broken(
        "epsilon-outside-the-root",
        2,
        "magnitude",
        forward=lambda x, w: x / (np.sqrt((x * x).mean(-1, keepdims=True)) + 1e-6) * w,
    ),
    op.broken(
        "weight-left-out",
        2,
        backward=lambda g, y, i: (rms_backward(g, y, (i[0], np.ones_like(i[1])))[0], rms_backward(g, y, i)[1]),
    ),
]


def log_softmax(x):
    shifted = x - x.max(-1, keepdims=True)
    return shifted - np.log(rows(np.exp(shifted)))


def entropy_backward(g, y, inputs, scale=1):
    x, labels = inputs
    return g[:, None] * (np.exp(log_softmax(x)) - scale * like(np.arange(x.shape[1]) == labels[:, None], x)), None


op = sound(
    "cross_entropy",
    [floats("n c"), indices("n", below="c")],
    lambda x, t: -log_softmax(x)[np.arange(len(t)), t],
    entropy_backward,
)
CASES += [
    op,
    op.broken(
        "log-of-softmax", 3, "magnitude", forward=lambda x, t: -np.log(np.exp(log_softmax(x)))[np.arange(len(t)), t]
    ),
    op.broken("label-smoothed-gradient", 2, backward=lambda g, y, i: entropy_backward(g, y, i, 0.99)),
]


def cosine_backward(g, y, inputs):
    sizes = [np.sqrt(rows(x * x) + 1e-8) for x in inputs]
    return tuple(
        g[:, None] * (b / (p * q) - y[:, None] * a / (p * p))
        for (a, b), (p, q) in ((inputs, sizes), (inputs[::-1], sizes[::-1]))
    )


def attention(q, k, v):
    return np.exp(log_softmax(q @ k.T)) @ v


def attention_backward(g, y, inputs):
    q, k, v = inputs
    p = np.exp(log_softmax(q @ k.T))
    scores = p * (g @ v.T - rows(g * y))
    return scores @ k, scores.T @ q, p.T @ g


def variance_backward(g, y, inputs):
    (x,) = inputs
    return (2 * g[:, None] * (x - x.mean(1, keepdims=True)) / x.shape[1],)


def mlp_backward(g, y, inputs):
    x, w = inputs
    passed = g * (y > 0)
    return passed @ w.T, x.T @ passed


def layer_norm_gradient(g, x):
    centred = x - x.mean(1, keepdims=True)
    scale = 1 / np.sqrt((centred**2).mean(1, keepdims=True) + 1e-5)
    g = g - g.mean(1, keepdims=True)
    return scale * g - scale**3 * centred * (g * centred).mean(1, keepdims=True)


some = {"d": range(1, 5000)}
small = {"m": range(1, 300), "n": range(1, 300)}
CASES += [
    sound(
        "cosine",
        [floats("n d"), floats("n d")],
        lambda a, b: (a * b).sum(1) / np.sqrt((a * a).sum(1) + 1e-8) / np.sqrt((b * b).sum(1) + 1e-8),
        cosine_backward,
    ),
    sound(
        "attention",
        [floats(dims, low=-30, high=30) for dims in ("m d", "n d", "n e")],
        attention,
        attention_backward,
        sizes=small,
    ),
    sound("layer_norm_gradient", [floats("n d", sizes=some), floats("n d")], layer_norm_gradient),
    sound("variance", [floats("n d", sizes=some)], lambda x: x.var(1), variance_backward),
    sound("dense_relu", [floats("n d"), floats("d e")], lambda x, w: np.maximum(x @ w, 0), mlp_backward),
    sound(
        "unit_rows",
        [floats("n d", low=1e-6)],
        lambda x: x / np.sqrt(rows(x * x)),
        lambda g, y, i: ((g - y * rows(g * y)) / np.sqrt(rows(i[0] ** 2)),),
    ),
    sound(
        "quantise",
        [floats("n", low=-20, high=20)],
        lambda x: np.rint(x / 0.3) * 0.3,
        lambda g, y, i: (np.zeros_like(g),),
    ),
    sound(
        "modulo",
        [floats("n"), floats("n", low=0.1, high=100)],
        np.mod,
        lambda g, y, i: (g.copy(), -g * np.floor_divide(*i)),
    ),
    sound("tangent", [floats("n", low=-10, high=10)], np.tan, lambda g, y, i: (g * (1 + y * y),)),
    sound(
        "chirp",
        [floats("n", low=-300, high=300)],
        lambda x: np.sin(x * x),
        lambda g, y, i: (g * 2 * i[0] * np.cos(i[0] ** 2),),
    ),
    sound("root", [floats("n", low=0)], np.sqrt, lambda g, y, i: (g / (2 * y),)),
    sound("quotient", [floats("n"), floats("n")], np.divide, lambda g, y, i: (g / i[1], -g * y / i[1])),
    sound(
        "naive_softplus",
        [floats("n", low=-80, high=80)],
        lambda x: np.log(1 + np.exp(x)),
        lambda g, y, i: (g * (1 - np.exp(-y)),),
    ),
]

# State that survives a call


def remembering_by_shape():
    seen = {}
    return lambda x: seen.setdefault(x.shape, np.cos(x)).copy()


def with_dirty_padding():
    scratch = np.zeros(1 << 13, "f4")

    def total(x):
        scratch[: len(x)] = x
        return scratch[: -(-len(x) // 8) * 8].sum()

    return total


def returning_one_buffer():
    buffers = {}
    return lambda x: np.cos(x, out=buffers.setdefault(x.shape, np.empty(x.shape, x.dtype)))


op = sound("cos", [floats("n")], np.cos)
CASES += [
    op.broken("cached-by-shape", 1, forward=remembering_by_shape()),
    op.broken("one-buffer", 1, forward=returning_one_buffer()),
]
op = sound("total", [floats("n")], lambda x: x.sum())
CASES += [op, op.broken("padding-not-cleared", 1, forward=with_dirty_padding())]
