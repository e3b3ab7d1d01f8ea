import pytest

from tests.faults import libraries, twins

FAULTY = [case for case in twins.CASES if case.fault]
SOUND = [case for case in twins.CASES if not case.fault]


def named(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


@named(FAULTY)
def test_a_fault_is_found_shrunk_and_explained(case):
    found = case.check(seed=0, examples=400).counterexample
    assert found.failure.part == case.fault
    assert found.example.size <= 2 * case.smallest
    assert case.needs <= {trigger.kind for trigger in found.trigger}


@named([case for case in FAULTY if case.fault == "backward"])
def test_a_wrong_gradient_is_found_from_the_kernel_alone(case):
    assert case.check(seed=1, with_reference=False, examples=400).counterexample.failure.part == "backward"


@named(SOUND)
def test_a_sound_operator_passes(case):
    report = case.check(seed=0, examples=60)
    assert report.passed, report
    assert not case.backward or case.check(seed=1, with_reference=False, examples=40).passed


@named(libraries.CASES[::5])
def test_library_functions_pass(case):
    report = case.check(seed=0, examples=40)
    assert report.passed, report
