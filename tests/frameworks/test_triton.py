"""Triton's kernels: compiled on a GPU, and otherwise in the interpreter."""

import pytest

import oplab
from tests.frameworks.checks import check, failure_of, require_pass, rms_norm

torch = pytest.importorskip("torch", reason="needs the torch extra")
F, nn = torch.nn.functional, torch.nn
triton = pytest.importorskip("triton", reason="needs the triton extra")
tl = triton.language


@triton.jit
def normalised(values, d):
    return values * tl.rsqrt(tl.sum(values * values, 0) / d + 1e-6)


@triton.jit
def norm_kernel(x, weight, y, d, BLOCK: tl.constexpr, LOADED: tl.constexpr, STORED: tl.constexpr):
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * d + at, mask=(at < d) | (LOADED == 0), other=0.0).to(tl.float32)
    scaled = normalised(values, d).to(y.dtype.element_ty) * tl.load(weight + at, mask=at < d)
    tl.store(y + row * d + at, scaled, mask=(at < d) | (STORED == 0))


def launcher(loaded=1, stored=1):
    def norm(x, weight):
        x, weight = x.contiguous(), weight.contiguous()
        y = torch.empty_like(x)
        norm_kernel[(len(x),)](x, weight, y, x.shape[1], triton.next_power_of_2(x.shape[1]), loaded, stored)
        return y

    return norm


@triton.autotune([triton.Config({"BLOCK": block}) for block in (16, 32, 64)], key=["n"])
@triton.jit
def add_kernel(x, y, n, WRONG: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, mask=at < n) + (2 if BLOCK == WRONG else 1), mask=at < n)


def incrementing(wrong=0, in_place=False):
    def increment(x):
        x = x.clone(memory_format=torch.contiguous_format)
        y = x if in_place else torch.empty_like(x)
        add_kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, y, len(x), wrong)
        return y

    return increment


@triton.jit
def product_kernel(a, b, c, M, N, K, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    j = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, BLOCK):
        k = start + tl.arange(0, BLOCK)
        left = tl.load(a + i * K + k[None, :], mask=(i < M) & (k[None, :] < K), other=0.0)
        total += tl.dot(left, tl.load(b + k[:, None] * N + j, mask=(k[:, None] < K) & (j < N), other=0.0))
    tl.store(c + i * N + j, total, mask=(i < M) & (j < N))


def norm_inputs(rows=3):
    return [torch.randn(rows, 64, dtype=torch.bfloat16), torch.randn(64, dtype=torch.bfloat16)]


def test_a_sound_bfloat16_kernel_passes(device):
    report = require_pass(launcher(), norm_inputs(), rms_norm, isolate=True)
    assert any("Triton's interpreter shows no" in line for line in report.skipped) == (device == "cpu")


@pytest.mark.parametrize(
    ("masks", "words"), [((0, 1), "read out of bounds, at x + 3"), ((1, 0), "wrote out of bounds")]
)
def test_a_missing_mask(masks, words, device):
    failure = check(launcher(*masks), norm_inputs(), rms_norm).counterexample.failure
    assert failure.example.arrays[0].shape == (1, 3)
    assert words in failure.message if device == "cpu" else "outside" in failure.message or failure.kind == "nonfinite"


def test_every_configuration_runs(device):
    x = [torch.randn(100)]
    assert require_pass(incrementing(), x, lambda x: x + 1, examples=3).tried["autotuning"] == "3 configurations"
    found = check(incrementing(wrong=64), x, lambda x: x + 1).counterexample
    assert "autotuned to BLOCK=64" in found.failure.message
    assert found.rerun().verdict == "fail"


def test_tuning_a_kernel_that_works_in_place_needs_restore_value(device):
    assert failure_of(incrementing(in_place=True), oplab.Example(torch.randn(9)), lambda x: x + 1).kind == "value"


def test_a_bare_autotuned_kernel(device):
    def checked(wrong):
        def launch(x):
            return (lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)), {"n": len(x), "WRONG": wrong}

        return check(add_kernel, [torch.randn(100)], lambda x: x + 1, out="n", launch=launch, examples=5)

    assert checked(wrong=0).verdict == "pass"
    assert "autotuned to BLOCK=32" in checked(wrong=32).counterexample.failure.message


def test_a_bare_kernel(device):
    def grid(M, N):
        return triton.cdiv(M, 32), triton.cdiv(N, 32)

    def launch(a, b):
        return grid(len(a), b.shape[1]), {"M": len(a), "N": b.shape[1], "K": len(b), "BLOCK": 32}

    def in_place(a, b, c, M, N, K):
        c[...] = a @ b

    a, b, c = (torch.randn(shape, dtype=torch.bfloat16) for shape in ((40, 50), (50, 30), (40, 30)))
    require_pass(product_kernel, [a, b], torch.matmul, out="m n", launch=launch, examples=4)
    options = {"attrs": {"BLOCK": 32}, "mutates": "c", "launch": grid, "examples": 4}
    require_pass(product_kernel, [a, b, c, 40, 30, 50], in_place, **options)
    with pytest.raises(oplab.DefinitionError, match="say how to launch it"):
        check(product_kernel, [a, b], torch.matmul, out="m n")


def test_sizes_follow_the_interpreters_cost():
    rows = []

    def norm(x, weight):
        result = launcher()(x, weight)
        rows.append(len(x))
        return result

    report = require_pass(
        norm,
        [oplab.floats("n 4", low=-9, high=9), oplab.floats("4")],
        rms_norm,
        examples=12,
        isolate=False,
        device="cpu",
        empty=False,
    )
    assert max(rows) <= 60
    assert any("cut down" in note for note in report.notes)


def test_tensors_that_are_too_large_for_the_interpreter_are_inconclusive():
    report = check(launcher(), norm_inputs(rows=9000), rms_norm, examples=2)
    assert (report.verdict, "interpreter would take minutes" in report.summary) == ("inconclusive", True)


def test_the_interpreter_has_the_usual_functions_of_libdevice_and_no_verdict_on_others():
    from triton.language.extra import libdevice

    def applying(function):
        @triton.jit
        def kernel(x):
            tl.store(x, libdevice.pow(function(tl.load(x)), 2.0))

        return kernel

    options = {"launch": (1,), "mutates": 0, "examples": 3}
    require_pass(applying(libdevice.tanh), [torch.randn(1)], lambda x: x.tanh() ** 2, **options)
    with pytest.raises(oplab.DefinitionError, match=r"has no libdevice\.j0"):
        check(applying(libdevice.j0), [torch.randn(1)], torch.tanh, **options)
