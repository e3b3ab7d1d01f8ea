"""With no option given, the caller outlives its kernel."""

import ctypes
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time

import nbformat
import numba
import numpy as np
import psutil
import pytest
from hypothesis import strategies as st
from nbclient import NotebookClient

import oplab
from oplab import DefinitionError, floats
from oplab.checker.execute.watch import Stage, Watch
from oplab.workers import pool, process
from tests.checker.kernels import double


def check(kernel, inputs=None, **keywords):
    inputs = [floats("n")] if inputs is None else inputs
    return oplab.check(kernel, inputs, **{"reference": double, "examples": 40, "seed": 0, **keywords})


def past(size, misbehave):
    def kernel(x):
        if len(x) > size:
            misbehave()
        return 2 * x

    return kernel


def worker_id():
    report = check(lambda x: x * 0 + os.getpid(), oplab.Example(np.float64([0])))
    return int(report.counterexample.failure.got.item())


@pytest.mark.parametrize(
    ("misbehave", "words"),
    [
        (lambda: ctypes.string_at(0), "crashed the process with SIGSEGV"),
        (os.abort, "crashed the process with SIGABRT"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "crashed the process with SIGKILL"),
        (lambda: os._exit(0), "ended the process with exit status 0"),
        (lambda: ctypes.CDLL(None).exit(3), "ended the process with exit status 3"),
        (lambda: sys.exit(0), "called exit(0)"),
    ],
)
def test_a_kernel_that_ends_its_process_gets_a_shrunk_failure(misbehave, words):
    found = check(past(5, misbehave)).counterexample
    assert (found.failure.kind, found.inputs[0].tolist()) == ("crash", [0] * 6)
    assert words in found.failure.message
    assert list(map(str, found.trigger)) == ["n is 6; 5 passes"]
    assert found.rerun().verdict == "fail"
    assert found.rerun(double).passed


def test_a_crash_shows_the_line():
    found = check(past(2, lambda: ctypes.string_at(0))).counterexample
    assert "misbehave()" in found.failure.traceback
    assert "runner.py" not in found.failure.traceback


def test_a_crash_on_one_value_is_shrunk_to_it():
    found = check(lambda x: os.abort() if (x > 100).any() else 2 * x).counterexample
    assert found.inputs[0].tolist() == [101]


def test_a_crash_on_what_a_strategy_draws_is_shrunk():
    found = check(past(3, os.abort), st.integers(1, 50).map(np.ones)).counterexample
    assert found.inputs[0].shape == (4,)


def test_a_crash_in_the_backward_keeps_its_upstream_gradient():
    def backward(grad, output, inputs):
        return os.abort() if grad.size > 1 and grad.strides[0] < 0 else (2 * grad,)

    found = check(double, backward=backward, examples=100).counterexample
    assert (found.failure.part, found.failure.kind, found.example.upstream[0].strides) == ("backward", "crash", (-4,))
    assert [trigger.kind for trigger in found.trigger] == ["layout"]


def test_a_crash_while_a_wrong_value_is_shrunk_does_not_lose_it():
    def kernel(x):
        if len(x) == 2 and not x.any():
            os.abort()
        return 2 * x + (len(x) > 1)

    found = check(kernel, [np.float32([3, 4, 5, 6])]).counterexample
    assert (found.failure.kind, found.inputs[0].tolist()) == ("value", [1, 1])


def test_an_operator_with_only_a_definition_is_its_own_kernel():
    @oplab.op(floats("n"), out="n")
    def aborts(x):
        return os.abort() if len(x) > 2 else x.copy()

    assert oplab.check(aborts, seed=0).counterexample.inputs[0].shape == (3,)


def test_a_reference_that_crashes_is_no_verdict_on_the_kernel():
    report = check(double, reference=past(5, os.abort))
    assert report.verdict == "inconclusive"
    assert report.summary.startswith("the reference crashed the process with SIGABRT")


def test_an_error_that_spoils_a_gpu_context_gets_a_new_worker():
    spoiled = []

    def kernel(x):
        if spoiled or len(x) > 4:
            spoiled.append(True)
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return 2 * x

    found = check(kernel).counterexample
    assert (found.failure.kind, found.inputs[0].shape) == ("crash", (5,))


def test_exit_is_a_failure_in_this_process_too():
    assert check(past(5, sys.exit), isolate=False).counterexample.inputs[0].shape == (6,)


def test_goldens_and_gradient_plots_survive_too(tmp_path):
    oplab.verify_golden(tmp_path / "golden.oplab", double, [np.float32([1, 2])], record=True)
    with pytest.raises(AssertionError, match="SIGABRT"):
        oplab.verify_golden(tmp_path / "golden.oplab", past(0, os.abort), [np.float32([1, 2])], record=False)
    with pytest.raises(oplab.InputError, match="SIGABRT"):
        oplab.views.gradient_figures(double, [np.float32([1])], backward=lambda grad, y, inputs: os.abort())


def test_a_worker_that_cannot_be_forked_is_spawned(monkeypatch):
    monkeypatch.setattr(process, "START_METHOD", "spawn")
    monkeypatch.setenv("OMP_PROC_BIND", "false")  # so that a new supervisor starts
    assert check(past(0, os.abort), [np.float32([0])]).counterexample.failure.kind == "crash"


# Hangs


def test_a_hang_in_compiled_code_is_shrunk():
    @numba.njit
    def spins(x):
        total = 0.0
        while len(x) > 2 and total >= 0:
            total = np.sin(total) ** 2
        return 2 * x + np.float32(total)

    found = check(
        spins, [floats("n", low=0, high=0, layouts="C", sizes={"n": range(1, 4)})], timeout=0.5
    ).counterexample
    assert (found.failure.kind, found.inputs[0].shape) == ("hang", (3,))
    assert found.failure.message == "did not return within 0.5 s"
    assert "raise timeout=" in str(found)


def test_with_no_timeout_the_limit_follows_the_calls_so_far():
    watch = Watch()

    def limit(size, seconds=0, stage=Stage.FORWARD):
        watch.call(stage, size, time.sleep, seconds)
        return watch.status.limit

    assert (limit(1), limit(10, seconds=0.05)) == (60, 30)
    assert limit(10_000) >= 500
    assert limit(1, stage=Stage.REFERENCE) == 600


def test_slow_imports_are_not_a_hang(tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import time; time.sleep(1.5)")
    monkeypatch.syspath_prepend(tmp_path)

    def kernel(x):
        import slow_to_import  # noqa: F401

        return 2 * x

    assert check(kernel, [np.float32([1, 2])], timeout=0.5).passed


def test_a_long_compile_is_not_a_hang():
    def twice(x):
        return 2 * x

    @numba.extending.overload(twice)
    def _(x):
        time.sleep(0.8)
        return lambda x: x + x

    assert check(numba.njit(lambda x: twice(x)), [np.float32([1, 2])], timeout=0.5).passed


def test_a_slow_reference_is_not_the_kernels_hang():
    slept = []

    def reference(x):
        slept.append(time.sleep(0 if slept else 0.8))
        return 2 * x

    assert check(double, [np.float32([1, 2])], reference=reference, timeout=0.5).passed


def test_a_timeout_is_never_ignored():
    with pytest.raises(DefinitionError, match="leave one out"):
        check(double, timeout=1, isolate=False)
    lock = threading.Lock()
    with pytest.raises(DefinitionError, match=r"timeout= needs a worker, but.*lock"):
        check(lambda x: lock and 2 * x, timeout=1)


# The worker


def test_one_worker_serves_check_after_check_and_is_replaced_if_it_dies():
    first = worker_id()
    assert first != os.getpid()
    assert worker_id() == first
    os.kill(first, signal.SIGKILL)
    while psutil.Process(first).status() != psutil.STATUS_ZOMBIE or psutil.Process(first).num_threads() > 1:
        time.sleep(0.01)
    assert check(double).passed


def test_checks_on_several_threads_each_get_a_worker():
    verdicts = {}

    def run(factor):
        verdicts[factor] = check(lambda x: factor * x).verdict

    threads = [threading.Thread(target=run, args=(factor,)) for factor in (2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (verdicts, len(pool.CHECKS._idle)) == ({2: "pass", 3: "fail"}, 1)


def test_what_a_kernel_prints_is_seen_even_if_it_crashes_next(capsys):
    def kernel(x):
        print("from Python \N{GREEK SMALL LETTER MU}")
        print("a warning", file=sys.stderr)
        ctypes.CDLL(None).printf(b"from C")
        os.abort()

    check(kernel, oplab.Example(np.float32([1])))
    out, err = capsys.readouterr()
    assert out.startswith("from Python \N{GREEK SMALL LETTER MU}\nfrom C")
    assert set(err.splitlines()) == {"a warning"}


HANGING = """
import os, signal, subprocess, sys
import oplab

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.

def kernel(x):
    if x.size > 5:
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
        print(os.getppid(), os.getpid(), child.pid)
        while True:
            pass
    return 2 * x

report = oplab.check(kernel, [oplab.floats("n")], reference=lambda x: 2 * x, seed=0)
print(report.verdict, report.interrupted, report.examples > 0)
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_running_however_the_caller_ends(ending, tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    command = [sys.executable, "-u", "-c", HANGING]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as caller:
        started = [psutil.Process(int(each)) for each in caller.stdout.readline().split()]
        caller.send_signal(ending)
        assert caller.stdout.read() == ("inconclusive True True\n" if ending == signal.SIGINT else "")
    deadline = time.monotonic() + 10
    while (left := [each for each in started if is_alive(each)]) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert (len(started), left, list(tmp_path.iterdir())) == (3, [], [])


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_pytest_goes_red_for_a_kernel_that_exits_with_zero(tmp_path):
    test = """
        import os, oplab

        def test_exits():
            oplab.verify(lambda x: os._exit(0), [oplab.floats("n")], reference=lambda x: x)

        def test_the_next_still_runs():
            pass
    """
    (tmp_path / "test_exits.py").write_text(textwrap.dedent(test))
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "1 failed, 1 passed" in done.stdout


def test_a_notebook_outlives_its_cells_kernel():
    cells = [
        "import ctypes, oplab\nLIMIT = 5",
        "def kernel(x):\n    if x.size > LIMIT:\n        print('about to')\n        ctypes.string_at(0)\n    return x",
        "run = lambda: oplab.check(kernel, [oplab.floats('n')], reference=lambda x: x, seed=0)\nprint(run())",
        "LIMIT = 2\nprint(run())",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, kernel_name="python3", timeout=120).execute()
    first, second = ("".join(output.get("text", "") for output in cell.outputs) for cell in notebook.cells[2:])
    assert all(words in first for words in ("about to", "SIGSEGV", "n is 6; 5 passes", "ctypes.string_at(0)"))
    assert "n is 3; 2 passes" in second
