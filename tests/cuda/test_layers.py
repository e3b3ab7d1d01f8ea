"""The layers' kernels, at sizes and settings that small samples do not reach."""

import numpy as np
import pytest

import oplab
from oplab import ops
from oplab.nesting import leaves
from oplab.ops.attention import attention_backward, masked_softmax
from oplab.ops.convolution import conv2d_input_gradient, conv2d_weight_gradient
from oplab.ops.norms import layer_norm_backward
from oplab.runtime.devices import problem_with
from oplab.types import BFLOAT16
from tests.cuda.common import IS_THOROUGH, normal, require_close, rng


def halves(*shapes, dtype=BFLOAT16):
    return [normal(*shape).astype(dtype) for shape in shapes]


def doubles(*shapes):
    return [rng.standard_normal(shape) for shape in shapes]


PADDED = {"stride": (2, 3), "padding": [(1, 2), (3, 0)], "dilation": (2, 1), "groups": 2}
BLIND = np.where(np.arange(18)[:, None] % 5, np.where(normal(18, 37) > 1, -np.inf, *doubles((18, 37))), -np.inf)
LAYERS = {
    "several tiles": (ops.matmul, [normal(66, 18), normal(18, 5)], {}),
    "a long product, in pieces": (ops.linear, doubles((2, 530), (3, 530), (3,)), {}),
    "batches that broadcast": (ops.matmul, halves((2, 1, 3, 2, 4), (2, 1, 4, 3)), {}),
    "products that wrap": (ops.matmul, [np.int32([[2**30, 3]]), np.int32([4, 1])], {}),
    "a convolution": (ops.conv2d, halves((2, 4, 7, 8), (6, 2, 2, 3), (6,), dtype="float16"), PADDED),
    "phases with no taps": (conv2d_input_gradient, doubles((2, 6, 4, 4), (6, 2, 2, 2), (2, 4, 7, 8)), PADDED),
    "a weight's gradient": (conv2d_weight_gradient, doubles((2, 6, 4, 3), (2, 4, 7, 8), (6, 2, 2, 3)), PADDED),
    "keys in several tiles": (ops.scaled_dot_product_attention, [*doubles((18, 2), (37, 2), (37, 3)), BLIND], {}),
    "causal tiles": (attention_backward, doubles((35, 2), (35, 1), (34, 1), (34, 2)), {"is_causal": True}),
    "a mask's gradient": (attention_backward, [*doubles((2, 18, 1), (2, 18, 2), (37, 2), (37, 1)), BLIND], {}),
    "values in several tiles": (attention_backward, doubles((2, 34), (2, 33), (3, 33), (3, 34), (3,)), {}),
    "shared heads": (
        attention_backward,
        doubles((2, 6, 2, 2), (2, 6, 2, 3), (2, 4, 3), (2, 3, 4, 2)),
        {"enable_gqa": True},
    ),
    "heads of size 0": (attention_backward, doubles((2, 2), (2, 0), (3, 0), (3, 2), (2, 3)), {}),
    "infinite scores": (masked_softmax, [np.float32([[0, np.inf], [-np.inf, -np.inf], [1, -np.inf]])], {}),
    "a large mean": (ops.layer_norm, [rng.standard_normal((2, 300)) + 100], {}),
    "a norm's long columns": (layer_norm_backward, doubles((1100, 2), (1100, 2), (2,)), {}),
    "classes down columns": (ops.cross_entropy, [normal(2, 70, 3), rng.integers(0, 70, (2, 3))], {}),
    "soft targets": (ops.cross_entropy, [normal(3, 5), abs(normal(3, 5)), abs(normal(5))], {"label_smoothing": 0.25}),
    "pooling in 3-D": (ops.avg_pool, [normal(1, 2, 4, 5, 6)], {"kernel_size": 3, "padding": 1, "ceil_mode": True}),
    "bags without lengths": (ops.embedding_bag, [rng.integers(0, 5, (3, 4)), *halves((5, 40))], {"mode": "max"}),
    "uint64 across lanes": (ops.max, [np.uint64([1, 2**63 + 5, 7])], {}),
}


def as_wide(array):
    return array.astype("float32") if array.dtype == BFLOAT16 or array.dtype == "float16" else array


def agree(case, device):
    operator, inputs, attrs = LAYERS[case]
    with np.errstate(invalid="ignore"):
        expected = list(map(np.asarray, leaves(operator.definition(*map(as_wide, inputs), **attrs))))
    require_close(leaves(operator(*inputs, **attrs, device=device)), expected, device)


@pytest.mark.parametrize("case", LAYERS)
def test_on_the_simulator_no_two_threads_race(case, simulator):
    from oplab_kernels.cuda.simulator import simulating

    with simulating() as seen:
        agree(case, simulator)
    assert (seen.conflicts, seen.unwritten_read) == ({}, "")


# Each is compiled anew, which takes seconds.
@pytest.mark.parametrize("case", LAYERS if IS_THOROUGH or not problem_with("cuda") else ["uint64 across lanes"])
def test_compiled_at_the_edges(case, gpu):
    agree(case, gpu)


def test_attention_allocates_nothing_as_large_as_the_scores(simulator, monkeypatch):
    from oplab_kernels.cuda.simulator import host

    sizes, x = [], normal(2048, 8)
    monkeypatch.setattr(host, "_launch", lambda *arguments: None)
    monkeypatch.setattr(host, "garbage", lambda shape, dtype, _: (sizes.append(shape), np.empty(shape, dtype))[1])
    oplab.vjp(ops.scaled_dot_product_attention, *[oplab.to_device(x, simulator)] * 3)[1](x)
    assert max(sizes) == x.size


def test_bfloat16_rounds_to_even_and_keeps_nan(device):
    bits = np.uint32([0x3F808000, 0x3F818000, 0x3F808001, 0x7F7FFFFF, 0x7FFFFFFF, 0x7F800001, 0x80000000, 0x00018000])
    rounded = np.asarray(ops.cast(bits.view("float32"), "bfloat16", device=device))
    assert rounded.view("uint16").tolist() == [0x3F80, 0x3F82, 0x3F81, 0x7F80, 0x7FC0, 0x7FC0, 0x8000, 0x0002]
