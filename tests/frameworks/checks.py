"""What these test modules share."""

import oplab
from tests.checker.kernels import unshrunk


def check(kernel, inputs, reference=None, **keywords):
    return oplab.check(kernel, inputs, reference=reference, **{"seed": 0, "examples": 12, **keywords})


def verdict_on(*arguments, **keywords):
    with unshrunk():
        return check(*arguments, **keywords).verdict


def failure_of(*arguments, **keywords):
    """The first one."""
    with unshrunk():
        report = check(*arguments, **keywords)
    assert report.verdict == "fail", report
    return report.counterexample.failure


def require_pass(*arguments, **keywords):
    report = check(*arguments, **keywords)
    assert report.passed, report
    return report


def rms_norm(x, weight):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight
