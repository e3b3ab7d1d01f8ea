"""`benchmark` on what `check` takes. How long anything takes is never asserted."""

from types import SimpleNamespace

import numpy as np
import pytest

import oplab
from oplab import ops
from oplab.checker.backends.adapter import Adapter
from oplab.operators.kernel import Hook
from oplab.timing import sweep
from oplab.timing.frameworks import Framework
from oplab.timing.results import format_share


def benchmark(*arguments, **keywords):
    return oplab.benchmark(*arguments, **{"seconds": 1e-4, **keywords})


@pytest.fixture(autouse=True)
def short_sweep(monkeypatch):
    monkeypatch.setattr(sweep, "MARKS", sweep.MARKS[:2])


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="needs the torch extra")


def test_a_numpy_kernel_gets_its_outputs_and_its_backward_their_gradients():
    seen = set()

    def row_sums(x, out):
        seen.add(("forward", x.shape, out.shape))

    def backward(grad, output, inputs):
        seen.add(("backward", inputs[0].shape, grad.shape))

    options = {"out": "n", "backward": backward, "reference": lambda x: x.sum(1), "sizes": {"n": [2], "d": 3}}
    result = benchmark(row_sums, [oplab.floats("n d")], **options)
    assert seen == {("forward", (2, 3), (2,)), ("backward", (2, 3), (2,))}
    assert (result.contenders, result.backward.contenders) == (["kernel", "reference", "copy"], ["kernel", "copy"])
    assert [part.rows[0].nbytes for part in result.parts] == [24 + 8, 24 + 8 + 24]


def test_descriptions_are_swept_and_can_be_borrowed():
    for result in (benchmark(np.tanh, [oplab.floats("...")]), benchmark(lambda x: x + 0, like=ops.softmax)):
        assert [row.inputs for row in result.rows] == ["float32[16, 16]", "float32[64, 32]"]
    assert result.contenders == ["kernel", "definition", "copy"]


def test_operators_and_graphs_have_a_backward_unless_it_is_declined():
    x = np.ones((4, 8), np.float32)
    result = benchmark(oplab.trace(lambda x: -x, x), reference=ops.negative)
    assert result.rows[0].inputs == "float32[4, 8]"
    assert result.contenders == result.backward.contenders == ["graph", "reference", "copy"]
    assert benchmark(ops.negative, [x], device="cpu").backward.contenders == ["cpu", "copy"]
    assert benchmark(ops.negative, [x], order=0).backward is benchmark(ops.less, [x, x]).backward is None


def test_pytorch_gets_copies_in_the_given_dtype_and_layout(torch):
    seen = set()

    def scaled(x, *, weight, factor):
        seen.add((x.dtype, x.stride(), x.requires_grad, weight.shape, factor))
        return x * weight * factor

    x = torch.ones(4, 8, dtype=torch.bfloat16).T
    result = benchmark(scaled, [x], attrs={"weight": x[0], "factor": 2}, reference=scaled)
    assert seen == {(torch.bfloat16, (1, 8), needs, (4,), 2) for needs in (False, True)}
    assert result.contenders == result.backward.contenders == ["kernel", "reference", "copy"]
    row = result.rows[0]
    assert row.nbytes == 64 + 8 + 64
    assert row.share("kernel") == pytest.approx(row.bandwidth("kernel") / row.bandwidth("copy"))
    labels = [text.get_text() for text in result.plot().axes[0].texts]
    assert labels[0] == f"{format_share(row.share('kernel'))} of copy"
    assert benchmark(ops.negative, [x], reference=torch.neg).backward.contenders == ["cpu", "reference", "copy"]


def test_modules_and_mutated_tensors_are_left_as_they_were(torch):
    fast, slow, x = torch.nn.BatchNorm1d(4), torch.nn.BatchNorm1d(4).double(), torch.randn(8, 4) + 3
    result = benchmark(fast, [x], reference=slow)
    assert result.backward.contenders == ["kernel", "reference", "copy"]
    assert (fast.running_mean.any(), slow.running_mean.any(), fast.weight.grad) == (False, False, None)
    before = x.clone()
    result = benchmark(torch.no_grad(lambda p: p.add_(1).sum()), [x], mutates=0)
    assert (torch.equal(x, before), result.rows[0].nbytes, result.backward) == (True, 2 * 128 + 4, None)


def test_a_backward_that_runs_only_once_is_timed_with_its_forward(torch):
    class Once(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, works=True):
            ctx.left = [2.0] * works
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.left.pop(), None

    assert benchmark(Once, [torch.ones(3), True]).backward.name == "Once, forward and backward"
    broken = benchmark(Once, [torch.ones(3)], attrs={"works": False})
    assert (broken.backward, broken.skipped) == (None, ["kernel, backward: it raised IndexError: pop from empty list"])


def test_triton_without_a_gpu_is_not_timed(torch):
    pytest.importorskip("triton", reason="needs the triton extra")
    from tests.frameworks.test_triton import launcher

    tensors = [torch.ones(2, 4), torch.ones(4)]
    result = benchmark(launcher(), tensors, reference=lambda x, weight: x * weight)
    assert result.contenders == ["reference", "copy"]
    assert str(benchmark(launcher(), tensors)).splitlines() == ["norm", f"skipped  {result.skipped[0]}"]
    assert result.skipped[0].startswith("kernel: not timed, as Triton needs a GPU")


def test_pytorch_waits_for_its_gpu_after_every_call(torch, monkeypatch):
    from oplab.timing.pytorch import PyTorch

    events = []
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: events.append(str(device)))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    contender = PyTorch(Hook(oplab.adapters.from_torch(lambda x: events.append("call") or x * 2), ()))
    contender.device = "cuda:1"  # The tensors stay on the CPU.
    example = oplab.Example(np.ones(3, np.float32))
    for call in (contender.forward(example), contender.backward(example, False), contender.copy(64)):
        events.append("start")
        call()
    assert events == ["call", "start", "call", "cuda:1", "start", "cuda:1", "start", "cuda:1"]


def test_cupy_waits_for_its_gpu_after_every_call():
    events = []
    cuda = SimpleNamespace(Device=lambda number: SimpleNamespace(synchronize=lambda: events.append(number)))
    xp = SimpleNamespace(cuda=cuda, copyto=np.copyto)
    backend = SimpleNamespace(device="cuda:1", xp=xp, layouts=("C",), native=np.array)
    contender = Framework(Hook(Adapter("check", backend, lambda x: events.append("call")), ()))
    contender.forward(oplab.Example(np.ones(3)))()
    contender.copy(64)()
    assert events == ["call", 1, 1]


def test_jax_is_waited_for_forward_and_backward(monkeypatch):
    jax = pytest.importorskip("jax", reason="needs the jax extra")
    awaited, wait = set(), jax.block_until_ready
    monkeypatch.setattr(jax, "block_until_ready", lambda x: awaited.add(jax.tree.leaves(wait(x))[0].shape))
    result = benchmark(jax.jit(lambda x: x.sum(0)), [jax.numpy.ones((2, 3))])
    assert awaited == {(3,), (2, 3)}
    assert result.contenders == result.backward.contenders == ["kernel", "copy"]
    with pytest.raises(oplab.DefinitionError, match="donates an argument"):
        benchmark(jax.jit(lambda x: x + 1, donate_argnums=0), jax.numpy.ones(3))
