"""Fused graphs against plain ones. Each new chain costs a compilation, so a test packs many claims into one."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from oplab_kernels import chains
from oplab_kernels.cpu import fused as loops
from oplab_kernels.cpu import threads

import oplab
from oplab import ops
from oplab.operators import registry
from oplab.operators.kernel import Hook, Kernel
from oplab.ops import fusion
from oplab.ops.fused import fused
from oplab.ops.fusion import fuse_elementwise
from oplab.runtime import plan

HALVES = [np.float16, ml_dtypes.bfloat16]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-7, -1e-40, 0.5, 1.5, 2.5, 300, -300, 65504, 3e38]


def values(*shape, dtype=np.float32, seed=0, special=False):
    x = np.random.default_rng(seed).standard_normal(shape)
    if special:
        x.flat[: len(SPECIAL) ** 2] = (np.repeat if seed % 2 else np.tile)(SPECIAL, len(SPECIAL))
    with np.errstate(over="ignore"):
        return x.astype(dtype)


def operators(graph):
    return [node.op for node in graph.order()]


def assert_equal(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(ours.astype(np.float64), theirs.astype(np.float64))


def gated(x, bias, scale):
    hidden = x * scale + bias
    return ops.silu(hidden) * x - ops.tanh(bias * x * 1e-5), hidden


@pytest.fixture
def launches(monkeypatch):
    """The sizes of the fused loops that have run."""
    sizes = []
    monkeypatch.setattr(loops, "spread", lambda *call: (sizes.append(call[1]), threads.spread(*call)))
    return sizes


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_a_fused_graph_passes_the_check_against_the_plain_one(dtype, launches):
    arrays = [values(*shape, dtype=dtype) for shape in [(3, 2, 40), (40,), (3, 1, 1)]]
    graph = oplab.trace(gated, *arrays)
    better = fuse_elementwise(graph)
    assert operators(better) == ["fused"]
    assert better.output_names == graph.output_names
    options = {"vary": ("values", "layouts"), "examples": 6, "seed": 0, "isolate": False}
    oplab.verify(better, arrays, reference=graph, order=int(dtype is np.float32), **options)
    assert set(launches) == {240}


def test_a_fused_gradient_graph_passes_too():
    x, y = values(5, 7), values(5, 7, seed=1)
    graph = oplab.grad(oplab.trace(lambda x, y: ops.sum(ops.maximum(ops.relu(x), y) * x), x, y))
    better = fuse_elementwise(graph)
    assert len(better.nodes) < len(graph.nodes) / 2
    oplab.verify(better, [x, y], reference=graph, order=0, vary="values", examples=8, seed=0, isolate=False)


@pytest.mark.parametrize("dtype", [np.float64, *HALVES])
def test_arithmetic_gives_the_same_numbers_even_from_nan_and_infinity(dtype):
    def mixed(x, y):
        product = x * y  # In float16 it overflows, and a fused multiply-add would leave a remainder.
        mask = ops.logical_or(x < y, ops.logical_not(ops.isfinite(product)))
        chosen = ops.where(mask, ops.maximum(x, y), ops.clip(ops.minimum(x, y), -0.1))
        wide = ops.cast(x, "float32") * 1.001
        return product / y - product, mask, ops.round(chosen) + ops.sign(y) * mask, chosen, ops.cast(wide, x.dtype) + x

    x, y = (values(500, dtype=dtype, seed=seed, special=True) for seed in (0, 1))
    graph = oplab.trace(mixed, x, y)
    better = fuse_elementwise(graph)
    assert set(operators(better)) == {"fused"}
    assert_equal(better(x, y), graph(x, y))


def test_every_formula_agrees_with_its_operators_definition():
    """As Python, which needs no compilation."""
    x, y = (values(200, seed=seed, special=True) for seed in (0, 1))
    names = {"np": np, "scalars": loops.scalars, "tanh": loops.tanh}
    tried = set()
    for operator in registry.catalogue():
        for variant in [{"approximate": each} for each in ("none", "tanh")] if "gelu" in operator.name else [{}]:
            name, attrs = fusion.scalar_name(operator.name, variant), operator.attributes | variant
            text = chains.formula(name, ["float32"], "float32") or chains.formula(name, ["float32"], "bool")
            if not text or name in ("cast", "clip", "where"):
                continue
            arrays = [np.where(abs(each) > 10, 10, each) if "_backward" in name else each for each in (x, y)]
            arrays = [np.nan_to_num(each) if "_backward" in name else each for each in arrays]
            arrays = [each.astype(np.float64) for each in arrays[: len(operator.input_names)]]
            numbers = [value for value in attrs.values() if not isinstance(value, str)]
            arguments = [f"a[{at}]" for at in range(len(arrays) + len(numbers))]
            code = compile(text.format(*arguments, all=", ".join(arguments), real="np.float64"), name, "eval")
            with np.errstate(all="ignore"):
                found = [eval(code, names | {"a": [*each, *numbers]}) for each in zip(*arrays, strict=True)]
                expected = operator.definition(*arrays, **attrs)
            np.testing.assert_allclose(np.float64(found), np.float64(expected), rtol=1e-6, atol=1e-12, err_msg=name)
            tried.add(name)
    assert len(tried) + 3 == len(chains._ARITHMETIC | chains._FLOAT32_ONLY | chains._TESTS)


def affine(x, y):
    return x * y + x


@pytest.mark.parametrize(
    "shapes",
    [
        [(2, 3, 5, 33), (3, 1, 33)],
        [(2, 3, 5, 33), (2, 1, 5, 33)],
        [(2, 3, 5, 8), (3, 1, 1)],
        [(7, 3), (3,)],
        [(4, 1, 1), (4, 1, 1)],
        [(0, 3), (0, 3)],
    ],
)
def test_broadcasting_on_any_range_of_any_layout(shapes, monkeypatch):
    def in_sevens(work, count, nbytes, *arguments):
        for first in range(0, count, 7):
            work(first, min(first + 7, count), *arguments)

    monkeypatch.setattr(loops, "spread", in_sevens)
    x, y = np.asfortranarray(values(*shapes[0])), values(*shapes[1], seed=1)[::-1]
    assert_equal([fuse_elementwise(oplab.trace(affine, x, y))(x, y)], [affine(x, y)])
    assert x.flags.writeable


def test_what_is_grouped():
    x = values(4, 4)

    def grouped(function, array=x):
        return operators(fuse_elementwise(oplab.trace(function, array)))

    assert grouped(lambda x: ops.relu(2 * x + x @ x)) == ["matmul", "fused"]
    assert grouped(lambda x: (y := -x * 2) + ops.softmax(y) * 2) == ["fused", "softmax", "fused"]
    assert grouped(lambda x: -ops.log(x * x + 1)) == ["fused", "log", "negative"]
    assert grouped(lambda x: x * (ops.sum(x, 0) * 2)) == ["sum", "multiply", "multiply"]
    assert grouped(lambda x: x * x + 1, np.arange(4)) == ["multiply", "add"]
    assert grouped(lambda x: x * x + 1, oplab.TensorType("float32", (None,))) == ["multiply", "add"]
    assert grouped(lambda x: sum([x] * 40)) == ["fused", "fused"]


def test_random_graphs_stay_acyclic_and_mean_the_same():
    rng, x = np.random.default_rng(0), values(3, 3)

    def tangle(x):
        made = [x]
        for _ in range(40):
            a, b = (made[each] for each in rng.integers(len(made), size=2))
            made.append([ops.maximum, ops.subtract, lambda a, b: a.T][rng.integers(3)](a, b))
        return made[-8:]

    for _ in range(10):
        graph = oplab.trace(tangle, x)
        known = graph.evaluate(x)
        better = fuse_elementwise(graph)
        computed = {value: known[value.name] for value in better.inputs}
        for node in better.order():
            operator, inputs, attrs = node.bound()
            given = [[computed[v] for v in each] if isinstance(each, list) else computed[each] for each in inputs]
            results = operator.definition(*given, **attrs)
            computed.update(zip(node.output_values, results if operator is fused else [results], strict=True))
        assert_equal([computed[value] for value in better.output_values], graph(x))


def test_a_users_kernel_is_never_fused_away(monkeypatch):
    monkeypatch.setattr(registry, "_operators", dict(registry._operators))
    relu = oplab.op(oplab.floats("..."), out="...", name="relu")(lambda x: x + 1)
    monkeypatch.setitem(ops.negative.kernels, "cpu", Kernel(Hook(lambda x: -x, ()), writes=False))
    graph = oplab.trace(lambda x: -(relu(x * 2) * 2), values(3))
    assert operators(fuse_elementwise(graph)) == operators(graph)


def test_a_fused_graph_is_saved_sent_and_retyped(tmp_path):
    x = values(8)
    better = fuse_elementwise(oplab.trace(affine, x, x))
    better.save(tmp_path / "fused.oplab")
    for copy in (oplab.load(tmp_path / "fused.oplab"), pickle.loads(pickle.dumps(better))):
        assert_equal([copy(x, x)], [affine(x, x)])
    whole = np.arange(8)
    assert_equal([better.retyped([whole, whole])(whole, whole)], [affine(whole, whole)])


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (("print(1)", (0,), ()), "no operator is named"),
        (("negative", ("print(1)",), ()), "are not among its 1 values"),
        (("negative", (1,), ()), "are not among its 1 values"),
        (("gelu", (0,), (("approximate", "print(1)"),)), "approximate"),
        (("elu", (0,), (("alpha", "print(1)"),)), "alpha"),
    ],
)
def test_text_in_a_step_never_reaches_a_loop(step, words):
    with pytest.raises(oplab.OplabError, match=words):
        fused([values(3)], (step,), (1,))


@pytest.fixture
def pays_after_four_runs(monkeypatch):
    """For a chain of two on 1,000 float32."""
    for module in (plan, fusion):
        monkeypatch.setattr(module, "COMPILATION_BYTES", 16_000)
        monkeypatch.setattr(module, "LEAST_FUSED_BYTES", 4000)


@pytest.mark.usefixtures("pays_after_four_runs")
def test_the_executor_fuses_once_that_pays_and_nothing_else_changes(launches):
    def looked_up(x, y, at):
        return ops.gather(affine(x, y), at)

    x, y, at = values(1000), values(1000, seed=1), np.array([3, 999])
    graph = oplab.trace(looked_up, x, y, at, outputs="out")
    workspace = oplab.Workspace()
    for name, array in {"x": x, "y": y, "at": at}.items():
        workspace.feed(name, array)
    for run in range(6):
        workspace.run(graph)
        assert len(launches) == max(run - 3, 0)
        assert_equal([workspace.fetch("out")], [affine(x, y)[at]])
    names = ["multiply", "add", "gather"]
    assert list(workspace.profile(graph).nodes) == [step.node.name for step in graph.steps(x, y, at)] == names
    assert (len(launches), operators(graph)) == (2, names)
    with pytest.raises(oplab.InputError, match="node 'gather'"):
        graph(x, y, at + 1)
    assert len(launches) == 3
    graph.node("add").operator = ops.subtract
    assert_equal([graph(x, y, at)], [(x * y - x)[at]])


@pytest.mark.usefixtures("pays_after_four_runs")
@pytest.mark.parametrize(("size", "runs"), [(999, 50), (100_000, 2)])
def test_small_graphs_and_first_runs_are_left_alone(size, runs, launches):
    x = values(size)
    graph = oplab.trace(affine, x, x)
    for _ in range(runs):
        graph(x, x)
    assert not launches
