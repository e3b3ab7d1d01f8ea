"""From a kernel to a counterexample, its text, its replay and its file."""

import random
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oplab
from oplab import floats
from tests.checker.kernels import (
    double,
    double_backward,
    double_in_memory_order,
    naive_softmax,
    overflowing_softmax,
    softmax,
)


@pytest.fixture(scope="module")
def report():
    return oplab.check(
        naive_softmax, [floats("n d")], reference=softmax, out="n d", low=-100, seed=0
    )  # so it cannot underflow


def test_the_overflow_shrinks_to_one_element(report):
    assert (report.verdict, report.passed) == ("fail", False)
    (x,) = report.counterexample.inputs
    assert (x.dtype, x.tolist()) == (np.float32, [[89.0]])
    assert [(trigger.kind, str(trigger)) for trigger in report.counterexample.trigger] == [
        ("magnitude", "x is large: 88.0 passes")
    ]
    assert report.counterexample.trigger[0].neighbour.inputs[0].tolist() == [[88.0]]


def test_every_step_fails_and_none_is_larger_than_the_last(report):
    steps = report.counterexample.steps
    sizes = [step.example.size for step in steps]
    assert len(steps) > 2
    assert sizes == sorted(sizes, reverse=True)
    assert all(report.counterexample.rerun(example=step.example).verdict == "fail" for step in steps)


def test_the_text_gives_the_finding_first_and_the_replay_last(report):
    assert str(report).startswith(
        "FAIL  naive_softmax, forward: nan where the reference has 1.0\n  smallest input   x = float32[1, 1] [[89.0]]"
    )
    assert str(report).endswith(report.counterexample.replay)


def test_a_repaired_kernel_passes_the_counterexample(report):
    def repaired(x, y):
        y[...] = softmax(x)

    assert report.counterexample.rerun(repaired).passed


def test_debug_runs_the_kernel_as_python(report, capsys):
    import numba

    @numba.njit
    def talkative(x, y):
        print(type(x).__name__, "of", f"{x[0, 0]:.1f}")  # Numba cannot compile this
        y[0, 0] = 1

    assert report.counterexample.debug(talkative).tolist() == [[1.0]]
    assert capsys.readouterr().out == "ndarray of 89.0\n"


def test_the_same_seed_gives_the_same_report_in_another_process():
    def text(seed):
        return str(oplab.check(overflowing_softmax, [floats("n d")], reference=softmax, seed=seed).counterexample.steps)

    program = (
        "import oplab; from tests.checker.kernels import *\n"
        "print(oplab.check(overflowing_softmax, [oplab.floats('n d')], reference=softmax, seed=3).counterexample.steps)"
    )
    root = __file__.rpartition("tests")[0]
    assert subprocess.check_output([sys.executable, "-c", program], cwd=root, encoding="utf-8").strip() == text(3)
    assert text(3) != text(4)


@settings(max_examples=2, deadline=None, database=None, derandomize=True)
@given(st.integers(2, 9))
def test_it_works_inside_another_given(factor):
    assert oplab.check(lambda x: factor * x, [floats("n")], reference=lambda x: factor * x, examples=10).passed
    assert oplab.check(lambda x: factor * x, [floats("n")], reference=lambda x: x, examples=10).verdict == "fail"


def test_a_check_leaves_global_state_alone():
    before = random.getstate(), np.random.get_state()[1].tolist(), np.geterr()  # noqa: NPY002
    oplab.check(overflowing_softmax, [floats("n d")], reference=softmax)
    assert (random.getstate(), np.random.get_state()[1].tolist(), np.geterr()) == before  # noqa: NPY002


def replayed(report, **names):
    with pytest.raises(AssertionError) as caught:
        exec(report.counterexample.replay, names)
    return caught.value


def test_replay_code_runs_as_pasted_and_keeps_strides():
    report = oplab.check(double_in_memory_order, [floats("n d", dtype="bfloat16")], reference=double, seed=0)
    (x,), (again,) = report.counterexample.inputs, replayed(report).report.counterexample.inputs
    assert not x.flags.c_contiguous
    assert (again.dtype, again.strides, again.tobytes()) == (ml_dtypes.bfloat16, x.strides, x.tobytes())


def test_replay_code_names_lambdas_attributes_and_upstream_gradients():
    report = oplab.check(
        lambda x, k: k * x,
        [floats("n")],
        attrs={"k": oplab.number(1, 5)},
        reference=lambda x, k: k * x,
        backward=lambda g, y, i: (g,),
        seed=0,
    )
    assert report.counterexample.example.attrs == {"k": 2}
    assert replayed(report).report.counterexample.failure.message == report.counterexample.failure.message


@pytest.mark.parametrize("size", [2_000, 40_000])
def test_replay_code_for_an_example_that_cannot_be_made_small(size):
    def noisy_when_long(x):
        return 2 * x + (len(np.unique(x)) >= size)

    x = np.random.default_rng(0).permutation(size).astype("float32") * np.float32(1e-3)
    report = oplab.check(noisy_when_long, oplab.Example(x), reference=double)
    assert len(report.counterexample.replay) < 30_000
    assert replayed(report, noisy_when_long=noisy_when_long).report.counterexample.inputs[0].tobytes() == x.tobytes()


def test_names_stay_text_in_replay_code():
    graph = oplab.Graph("g")
    graph.outputs = graph.add("relu", graph.input("x\nraise SystemExit#", "float32", (1,)))
    report = oplab.check(graph, reference=np.abs, seed=0)
    assert "FAIL" in str(replayed(report, graph=graph))


def test_verify_raises_with_the_report_unless_it_passed():
    assert oplab.verify(double, [floats("n")], reference=double, backward=double_backward, examples=20).passed
    with pytest.raises(AssertionError, match="FAIL  overflowing_softmax"):
        oplab.verify(overflowing_softmax, [floats("n d")], reference=softmax)
    with pytest.raises(AssertionError, match=r"INCONCLUSIVE.*pass reference= or backward="):
        oplab.verify(double, [floats("n")], examples=20)


def test_ctrl_c_shows_what_was_found_so_far():
    def interrupted_on(failing_call):
        failures = []

        def kernel(x):
            failures.extend([1] * bool(np.any(x > 100)))
            if len(failures) == failing_call:
                raise KeyboardInterrupt
            return np.minimum(x, 100)

        return oplab.check(kernel, [floats("n")], reference=lambda x: x, seed=0)

    early, late = interrupted_on(1), interrupted_on(12)
    assert (early.verdict, early.interrupted) == ("inconclusive", True)
    assert (late.verdict, late.interrupted) == ("fail", True)
    assert "a smaller example may exist" in str(late)


def test_a_time_budget_cuts_a_check_short_and_says_so():
    report = oplab.check(double, [floats("n")], reference=double, examples=10**6, seconds=0)
    assert report.verdict == "inconclusive"
    assert "time budget" in str(report)


def test_shrinking_many_inputs_takes_few_more_calls_than_shrinking_a_few():
    def calls_for(count):
        calls = []

        def without_the_last(*xs):
            calls.append(None)
            return sum(xs[:-1])

        inputs = [oplab.floats("n")] * count
        report = oplab.check(without_the_last, inputs, reference=lambda *xs: sum(xs), seed=0, isolate=False)
        assert [x.tolist() for x in report.counterexample.inputs] == [[0]] * (count - 1) + [[1]]
        return len(calls)

    assert calls_for(40) < 1.5 * calls_for(10)
