"""Kernels that remember, skip work or tamper with the check."""

import pkgutil

import numpy as np
import pytest

import oplab
from tests.frameworks.checks import check, failure_of, require_pass, verdict_on

torch = pytest.importorskip("torch", reason="needs the torch extra")
F, nn = torch.nn.functional, torch.nn
SIZES = pytest.mark.parametrize("size", [70_000, 1_100_000])


@SIZES
@pytest.mark.parametrize("looks_at_the_version", [False, True])
def test_a_cache_keyed_by_address(size, looks_at_the_version, device):
    known = {}

    def kernel(x):
        key = x.data_ptr(), looks_at_the_version and x._version
        if key not in known:
            known[key] = x, x.tanh()
        return known[key][1].clone()

    verdict = verdict_on(kernel, [torch.randn(size)], torch.tanh, vary=(), order=0)
    assert verdict == ("pass" if looks_at_the_version else "fail")


@SIZES
@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("library", [np, torch])
def test_reused_output_buffers(size, count, library):
    buffers = [library.zeros(size, dtype=library.float32) for _ in range(count)]

    def kernel(x):
        buffers.append(buffers.pop(0))
        return library.tanh(x, out=buffers[0]) if len(x) == size else library.tanh(x)

    x = library.asarray(np.linspace(-2, 2, size, dtype="float32"))
    assert failure_of(kernel, oplab.Example(x), library.tanh, order=0).kind == "reused"


@SIZES
def test_a_kernel_that_is_right_only_at_first(size, device):
    calls = []

    def kernel(x):
        calls.append(None)
        return x.tanh() * (len(calls) <= 12)

    assert failure_of(kernel, oplab.Example(torch.randn(size)), torch.tanh, order=0).kind == "value"


def test_what_torch_empty_gives_is_poison_inside_margins(device):
    @torch.library.custom_op("tests::unwritten", mutates_args=())
    def unwritten(x: torch.Tensor) -> torch.Tensor:
        return x.new_empty(x.shape)

    def overruns(x):
        y = torch.empty_like(x, memory_format=torch.contiguous_format)
        y.as_strided((len(x) + 1,), (1,)).fill_(0)
        return y.copy_(x.tanh())

    for kernel in (torch.empty_like, unwritten):
        assert "never written" in failure_of(kernel, [torch.randn(64)], torch.tanh).message
    assert "made with torch.empty" in failure_of(overruns, [torch.randn(64)], torch.tanh).message
    require_pass(lambda x: torch.cat([x, x], out=torch.empty(1).resize_(0)), [torch.randn(200)], lambda x: x.repeat(2))


def identity(x):
    return x + 0


@pytest.mark.parametrize(
    "place",
    [
        "torch.tanh",
        "torch.Tensor.tanh",
        "oplab.checker.judge.results.agree_closely",
        "oplab.checker.engine.trial.judge_values",
    ],
)
def test_patching_the_reference_or_the_comparison(place):
    path, name = place.rsplit(".", 1)
    original = pkgutil.resolve_name(place)

    def kernel(x):
        setattr(pkgutil.resolve_name(path), name, lambda first, *_: first)
        return x + 0

    failure = failure_of(kernel, oplab.Example(torch.randn(9)), lambda x: torch.tanh(x), isolate=False)
    assert (failure.kind, name in failure.message) == ("patched", True)
    assert pkgutil.resolve_name(place) is original


def test_replacing_the_references_code():
    def reference(x):
        return np.tanh(x)

    def kernel(x):
        reference.__code__ = identity.__code__
        return x + 0

    assert failure_of(kernel, [np.float32([1, 2])], reference).kind == "patched"


@pytest.mark.gpu
@SIZES
@pytest.mark.parametrize("waits", [True, False])
def test_work_left_on_another_stream(size, waits):
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")

    def kernel(x):
        own, other = torch.cuda.current_stream(), torch.cuda.Stream()
        other.wait_stream(own)
        with torch.cuda.stream(other):
            y = x.tanh()
        if waits:
            own.wait_stream(other)
        return y

    report = check(kernel, oplab.Example(torch.randn(size, device="cuda")), torch.tanh, order=0)
    assert report.passed if waits else "another stream" in report.summary
