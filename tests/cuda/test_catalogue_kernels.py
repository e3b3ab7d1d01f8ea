"""Every CUDA kernel of the catalogue: checked on the simulator, and compiled and run on a GPU or its mock."""

import ast
import functools
import itertools
from pathlib import Path
from unittest import mock

import numpy as np
import oplab_kernels
import pytest

import oplab
from oplab import ops, sampling
from oplab.checker.resolve import inputs as resolving
from oplab.inputs import Choice
from oplab.nesting import leaves, map_leaves
from oplab.operators import registry
from oplab.runtime.devices import problem_with
from oplab.types import BFLOAT16
from tests.cuda.common import IS_THOROUGH, normal, require_close, rng

OPERATORS = [operator for operator in registry.catalogue() if "cuda" in operator.kernels]
EACH = pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: operator.name)


def agree(operator, device, *inputs, **attrs):
    expected = list(map(np.asarray, leaves(operator.definition(*inputs, **attrs))))
    require_close(leaves(operator(*inputs, **attrs, device=device)), expected, device)


@functools.cache
def samples(operator):
    """One for each setting of the attributes that are words or flags, as those pick a kernel."""
    choices = {name: each.values for name, each in operator.signatures[0].attrs.items() if isinstance(each, Choice)}
    words = {name: sorted({*values}) for name, values in choices.items() if {*map(type, values)} <= {str, bool}}
    settings = [dict(zip(words, each, strict=True)) for each in itertools.product(*words.values())]
    with mock.patch.object(sampling, "_ATTEMPTS", 20):  # It would look much longer, for one that is nice to read.
        return [sampling.sample(operator, attrs=attrs) for attrs in settings]


@EACH
def test_it_verifies_on_the_simulator(operator, simulator, monkeypatch):
    if not IS_THOROUGH:
        monkeypatch.setattr(resolving, "SIMULATED_ELEMENTS", 40)
        monkeypatch.setattr(operator, "gradient_rule", None)  # Judging it takes hundreds of launches; see below.
    report = oplab.verify(operator, device=simulator, seed=0, examples=None if IS_THOROUGH else 12)
    assert any(note.startswith("simulated") for note in report.notes)
    assert not [line for line in report.skipped if "has no kernel" in line or "simulator does not have" in line]


@pytest.mark.parametrize("operator", [each for each in OPERATORS if each.gradient_rule], ids=lambda each: each.name)
def test_its_gradient_on_the_simulator_is_that_on_the_cpu(operator, simulator):
    def gradients(example, device):
        inputs = map_leaves(lambda array: oplab.to_device(array, device), example.inputs)
        output, pullback = oplab.vjp(functools.partial(operator, **example.attrs), *inputs)
        upstream = map_leaves(lambda y: np.cos(np.arange(y.size)).reshape(y.shape).astype(y.dtype), output)
        return leaves(pullback(upstream))

    for example in samples(operator):
        require_close(gradients(example, simulator), gradients(example, "cpu"), simulator)


@EACH
def test_it_compiles_and_agrees_with_its_definition(operator, gpu):
    for example in samples(operator):
        agree(operator, gpu, *example.inputs, **example.attrs)


@EACH
@pytest.mark.gpu
def test_it_verifies_on_a_real_gpu(operator):
    if problem := problem_with("cuda"):
        pytest.skip(problem)
    oplab.verify(operator, device="cuda", seed=0, examples=100)


def test_the_samples_reach_every_kernel(simulator, monkeypatch):
    from oplab_kernels.cuda.simulator import host

    sources = Path(oplab_kernels.__file__).parent.glob("cuda/*.py")
    functions = [n for path in sources for n in ast.walk(ast.parse(path.read_text())) if isinstance(n, ast.FunctionDef)]
    written = {each.name for each in functions if "cuda.jit" in map(ast.unparse, each.decorator_list)}
    launched = set()
    calls = [(operator, example.inputs, example.attrs) for operator in OPERATORS for example in samples(operator)]
    with monkeypatch.context() as patch:
        launch = host._launch
        patch.setattr(host, "_launch", lambda kernel, *rest: (launched.add(kernel.__name__), launch(kernel, *rest)))
        for operator, inputs, attrs in [*calls, LARGE["vectors of bfloat16"]]:
            operator(*inputs, **attrs, device=simulator)
    assert written - launched == {"_inspect"}  # The simulator's indices are validated on the host.


def test_the_mock_links_a_cubin_for_sm_90(mock_gpu):
    ops.softmax(np.ones((2, 3), "float32"), device="cuda")
    cubin = next(cubin for name, cubin in mock_gpu.cubins.items() if "softmax" in name)
    assert cubin.startswith(b"\x7fELF")
    assert b"sm_90" in cubin


def test_every_elementwise_operator_has_both_kernels():
    made = [
        each
        for each in registry.catalogue()
        if each._shape_rule and each._shape_rule.function.__module__ == "oplab.ops.elementwise"
    ]
    assert len(made) > 60
    assert all(each.kernels.keys() == {"cpu", "cuda"} for each in made)


LENGTHS = np.int32([0, 700, 3, 1, 0, 296])
LARGE = {
    "a long sum, in pieces": (ops.sum, [normal(9000)], {}),
    "column sums, in pieces": (ops.sum, [normal(1100, 3)], {"axis": 0}),
    "more rows than blocks": (ops.max, [normal(4500, 2)], {"axis": 1}),
    "axes that are apart": (ops.sum, [normal(9, 5, 40)], {"axis": (0, 2)}),
    "a long running sum": (ops.cumsum, [rng.integers(0, 9, (2, 1100))], {"axis": 1}),
    "the first of tied maxima": (ops.argmax, [np.float32(rng.integers(0, 9, (2, 1500)))], {"axis": 1}),
    "one combination used twice": (ops.argmin, [np.int64([3, 1, 1])], {}),
    "a long softmax": (ops.softmax, [100 * normal(2, 1500)], {}),
    "softmax down columns": (ops.softmax, [normal(70, 37)], {"axis": 0}),
    "a broadcast of three axes": (ops.add, [normal(5, 1, 300), normal(3, 1)], {}),
    "dropout": (ops.dropout, [normal(5003), np.int64(7)], {"ratio": 0.3}),
    "odd byte offsets": (ops.hstack, [[np.uint8(rng.integers(0, 256, (3, n))) for n in (1, 1030, 0, 7)]], {}),
    "uneven segments": (ops.add_padding, [normal(1000, 2), LENGTHS], {"padding_width": 2}),
    "uneven reductions": (ops.segment_reduce, [normal(1000, 2), LENGTHS], {"reduce": "mean"}),
    "many repeats": (ops.find_duplicate_elements, [rng.integers(0, 150, 300)], {}),
    "signed zeros and NaN": (ops.find_duplicate_elements, [np.float32([0, np.nan, -0.0, np.nan, 1, 1])], {}),
    "float16": (ops.softmax, [normal(3, 5).astype("float16")], {}),
    "bfloat16": (ops.add, [normal(40).astype(BFLOAT16)] * 2, {}),
    "vectors of bfloat16": (ops.multiply, [normal(2, 520).astype(BFLOAT16)] * 2, {}),
    "vectors of mixed widths": (ops.where, [normal(1028) > 0, normal(1028), normal(1028)], {}),
    "int64 beyond float64": (ops.add, [np.int64([2**62 + 1]), np.int64([2])], {}),
}


@pytest.mark.parametrize("case", LARGE)
def test_past_one_block_and_at_the_edges(case, device):
    operator, inputs, attrs = LARGE[case]
    agree(operator, device, *inputs, **attrs)


@pytest.mark.parametrize("case", ["a long running sum", "a long softmax", "softmax down columns", "many repeats"])
def test_no_two_threads_race(case, simulator):
    from oplab_kernels.cuda.simulator import simulating

    operator, inputs, attrs = LARGE[case]
    with simulating() as seen:
        operator(*inputs, **attrs, device=simulator)
    assert (seen.conflicts, seen.unwritten_read) == ({}, "")


@pytest.mark.gpu
def test_offsets_beyond_32_bits():
    if problem := problem_with("cuda"):
        pytest.skip(problem)
    row = oplab.to_device(np.arange(2**16 + 1).astype("uint8"), "cuda")
    whole = ops.bitwise_not(ops.broadcast_to(row, (2**15 + 1, row.size)))
    last = ops.gather(whole, np.int64([2**15]))
    np.testing.assert_array_equal(*map_leaves(np.asarray, (last.reshape(-1), ~row)))
