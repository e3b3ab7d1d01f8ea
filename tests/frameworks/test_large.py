"""Examples that are judged in chunks, on their device."""

import gc
import os
import tempfile

import pytest

import oplab
from tests.frameworks.checks import failure_of, require_pass, rms_norm, verdict_on

torch = pytest.importorskip("torch", reason="needs the torch extra")
F, nn = torch.nn.functional, torch.nn
ROWS, WIDTH = 2100, 512


def inputs(dtype=torch.float32):
    return [torch.randn(ROWS, WIDTH, dtype=dtype), torch.randn(WIDTH, dtype=dtype)]


def fused(x, weight):
    return rms_norm(x.float(), weight.float()).to(x.dtype)


@pytest.fixture
def no_host_access(monkeypatch):
    """Stands in for a device: no tensor of more than a few rows can be read from the host, or shared with it."""
    to_numpy = torch.Tensor.numpy

    def numpy(tensor, **keywords):
        assert tensor.numel() <= 140 * WIDTH, "a large tensor went to the host"
        return to_numpy(tensor, **keywords)

    monkeypatch.setattr(torch.Tensor, "numpy", numpy)
    monkeypatch.setattr("oplab.checker.backends.pytorch.tensors.Transfer._shares_memory", lambda _: False)
    monkeypatch.setattr("oplab.checker.backends.pytorch.backend.Torch.is_on_host", False)


@pytest.mark.usefixtures("no_host_access")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_large_tensors_and_their_variations_stay_on_the_device(dtype, device):
    rows = []

    def reference(x, weight):
        rows.append(len(x))
        return rms_norm(x, weight)

    report = require_pass(fused, inputs(dtype), reference, vary=("values", "layouts"), examples=3, isolate=False)
    assert max(report.resolution.values()) < (0.012 if dtype == torch.bfloat16 else 1e-4)
    assert max(rows) <= 512 or device == "cuda"


def test_they_reach_a_worker_by_a_file_that_goes_with_them(device, tmp_path, monkeypatch):
    require_pass(fused, [torch.randn(2, 2), torch.randn(2)], rms_norm, examples=1)  # starts the worker
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    require_pass(fused, inputs(), rms_norm, vary=(), isolate=True)
    gc.collect()
    assert not [name for name in os.listdir(tmp_path) if name.startswith("oplab-array")]


@pytest.mark.parametrize("part", ["forward", "backward"])
def test_one_wrong_element_that_needs_the_whole_size_is_located(part, device):
    def kernel(x, weight):
        factor = torch.ones_like(x)
        factor[2050:2051, 77] = 1.5
        return fused(x, weight) * factor if part == "forward" else fused(x.detach() + (x - x.detach()) * factor, weight)

    failure = failure_of(kernel, oplab.Example(*inputs(torch.bfloat16)), rms_norm)
    assert (failure.part, "[2050, 77]" in failure.message, failure.example.arrays[0].shape) == (
        part,
        True,
        (ROWS, WIDTH),
    )


def test_a_common_error_is_found_and_cut_to_a_few_rows(device):
    failure = failure_of(lambda x, w: fused(x, w) * 1.02, oplab.Example(*inputs(torch.bfloat16)), rms_norm, order=0)
    assert len(failure.example.arrays[0]) < 200


def test_a_gradient_that_sums_over_all_rows_is_judged(device, monkeypatch):
    def kernel(x, weight):
        """Its weight's gradient leaves out the last rows."""
        return torch.cat([fused(x[:2048], weight), fused(x[2048:], weight.detach())])

    monkeypatch.setattr("oplab.checker.engine.large.trial.MOST_ON_HOST", 0)
    assert "gradient of weight" in failure_of(kernel, oplab.Example(*inputs()), rms_norm, isolate=False).message


@pytest.mark.parametrize(("ignored", "verdict"), [(0, "pass"), (1, "fail")])
def test_a_mean_that_leaves_out_one_row_is_not_taken_for_a_mean_of_all(ignored, verdict, device):
    targets = torch.randint(WIDTH, (ROWS,))
    targets[:ignored] = -100

    def kernel(x, targets):
        return F.cross_entropy(x, targets, reduction="sum") / len(x)

    example = oplab.Example(inputs()[0], targets)
    assert verdict_on(kernel, example, F.cross_entropy, order=0) == verdict


def test_ties_in_a_large_gradient_are_no_mismatch(device):
    x = inputs(torch.bfloat16)[0].round()
    require_pass(lambda x: x.max(-1).values, oplab.Example(x), lambda x: x.amax(-1))


def test_rows_that_depend_on_each_other_are_judged_whole(device):
    def reference(x):
        return x - x.mean()

    example = oplab.Example(inputs()[0] + 1)
    require_pass(lambda x: x - x.double().mean().float(), example, reference, order=0)
    assert failure_of(lambda x: x - x.mean(-1, keepdim=True), example, reference, order=0).kind == "value"


def test_guards_and_mutated_arguments(device):
    example = oplab.Example(inputs()[0])
    require_pass(torch.tanh_, example, torch.tanh, mutates=0)
    assert failure_of(torch.tanh_, example, torch.tanh).kind == "wrote-input"


def test_a_large_router_may_break_ties_otherwise(device):
    def last_first(x):
        values, at = x.flip(-1).sort(descending=True, stable=True)
        return values[:, :2], WIDTH - 1 - at[:, :2]

    report = require_pass(last_first, oplab.Example(inputs()[0].round()), lambda x: tuple(x.topk(2)))
    assert "backward" in report.resolution
