import numpy as np
import pytest

import oplab
from tests.checker.kernels import unshrunk
from tests.faults import libraries, twins

FAULTY = [case for case in twins.CASES if case.fault]
SOUND = [case for case in twins.CASES if not case.fault]
# Shrinking is local: it reaches a run of ones, but not the shorter run of 2.484, which rounds worse.
STUCK_AT = {"bfloat_mean/accumulates-in-bfloat16": 300}


def named(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@named(FAULTY)
def test_a_fault_is_found_shrunk_and_explained(case):
    found = case.check(seed=0, examples=400).counterexample
    assert found.failure.part == case.fault
    assert found.example.size <= STUCK_AT.get(case.name, 2 * case.smallest)
    assert case.needs <= {trigger.kind for trigger in found.trigger}


@named([case for case in FAULTY if case.fault == "backward"])
def test_a_wrong_gradient_is_found_from_the_kernel_alone(case):
    with unshrunk():
        assert case.check(seed=1, with_reference=False, examples=400).counterexample.failure.part == "backward"


@named(SOUND)
def test_a_sound_operator_passes(case):
    report = case.check(seed=0, examples=60)
    assert report.passed, report
    assert not case.backward or case.check(seed=1, with_reference=False, examples=40).passed


@pytest.mark.parametrize(
    ("name", "x", "upstream"),
    [
        ("round", [5231, 9999.4, -7000] * 80, [1] * 240),
        ("root", [3, 0, 1e-6, 1e-6], [0, 0, 0, 0]),
        ("lower_median", [1e-6, 0, 1, 1, -4, -1, -1, 0, 1, 0, -1e-6, 1e-6], 1),
        ("lower_median", [-2461.9182, -2461.9175, -2461.9175, -2461.9163, 0], 1),
    ],
)
def test_features_finer_than_a_step_of_the_kernel_are_not_accused(name, x, upstream):
    case = next(case for case in SOUND if case.name == name)
    example = oplab.Example(np.float32(x), upstream=np.array(upstream, "float32"))
    assert oplab.check(case.forward, example, backward=case.backward).verdict == "pass"


@named(libraries.CASES[::5])
def test_library_functions_pass(case):
    report = case.check(seed=0, examples=40)
    assert report.passed, report
