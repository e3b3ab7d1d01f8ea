"""What says nothing about the kernel neither fails it nor lets it pass."""

import errno
import os
import re
import signal

import numpy as np
import pytest
from hypothesis import strategies

import oplab
from oplab import floats, ops
from oplab.checker.backends.errors import is_sticky
from oplab.checker.backends.protocol import Backend

X = np.float32([1, 2, 3])


@pytest.mark.parametrize(
    "error",
    [
        MemoryError("Unable to allocate 3 GiB"),
        OSError(errno.EROFS, "Read-only file system"),
        RuntimeError("cannot cache function 'f': no locator available"),
        RuntimeError("CUDA out of memory. Tried to allocate 2 GiB"),
    ],
    ids=lambda error: str(error)[:12],
)
@pytest.mark.parametrize("who", ["target", "reference"])
def test_a_shortage_of_the_machines_is_inconclusive(error, who):
    def short(x):
        if x.size > 20:
            raise error
        return x + 0

    arguments = {"target": np.copy, "reference": np.copy, who: short}
    report = oplab.check(inputs=[floats("n")], **arguments, examples=40, seed=0, isolate=False)
    assert report.verdict == "inconclusive"
    assert str(error) in report.summary


def test_a_worker_that_is_killed_from_outside_is_no_crash(tmp_path):
    def killed_once(x):
        if not (tmp_path / "done").exists():
            (tmp_path / "done").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x + 0

    oplab.verify(killed_once, [floats("n")], reference=np.copy, examples=20, seed=0)


def test_a_library_that_is_not_as_oplab_expects_is_not_the_kernels_fault(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.delattr(Backend, "refusals")
    report = oplab.check(torch.neg, [torch.ones(2)], reference=torch.neg, vary=(), isolate=False)
    assert report.verdict == "inconclusive"
    assert "oplab itself failed, with AttributeError" in report.summary


def test_the_errors_that_spoil_a_context_are_those_that_cuda_documents():
    driver, runtime = (pytest.importorskip(f"cuda.bindings.{name}") for name in ("driver", "runtime"))
    documented = {each for each in driver.CUresult if re.search(r"relaunched|context\s+cannot", each.__doc__ or "")}
    assert driver.CUresult.CUDA_ERROR_ILLEGAL_ADDRESS in documented
    for code in driver.CUresult:
        assert is_sticky(Exception(f"[{int(code)}] Call to cuLaunchKernel results in {code.name}")) == (
            code in documented
        )
    for code in documented:
        text = runtime.cudaGetErrorString(runtime.cudaError_t(int(code)))[1].decode()
        assert is_sticky(RuntimeError(f"CUDA error: {text}"))


@pytest.mark.parametrize(
    ("target", "inputs", "keywords"),
    [
        (np.copy, strategies.just((X,)), {"dtype": "float16"}),
        (np.copy, strategies.just((X,)), {"sizes": {"n": 3}}),
        (np.copy, [X], {"low": 0, "vary": ()}),
        (np.copy, [X], {"layouts": "F", "vary": "values"}),
        (np.copy, [oplab.integers("n")], {"dtype": "float16"}),
        (oplab.trace(ops.relu, X), None, {"like": ops.tanh}),
        (oplab.trace(ops.relu, X), None, {"attrs": {"axis": 0}}),
    ],
)
def test_a_keyword_that_would_go_unused_is_refused(target, inputs, keywords):
    with pytest.raises(oplab.DefinitionError, match=f"{next(iter(keywords))}= would go unused"):
        oplab.check(target, inputs, reference=np.copy, **keywords)


def test_a_backward_that_is_never_called_does_not_pass(tmp_path):
    def backward(grad, output, inputs):
        return 5 * grad

    report = oplab.check(np.copy, [oplab.integers("n")], reference=np.copy, backward=backward, examples=20, seed=0)
    assert report.verdict == "inconclusive"
    oplab.verify_golden(tmp_path / "tanh", np.tanh, [floats("n")], record=True, examples=3)
    with pytest.raises(oplab.DefinitionError, match="holds no gradients"):
        oplab.verify_golden(tmp_path / "tanh", np.tanh, [floats("n")], backward=backward)
    assert "holds no gradients" in oplab.verify_golden(tmp_path / "tanh", ops.tanh).skipped[0]
