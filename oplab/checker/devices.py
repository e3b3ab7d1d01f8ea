"""Which devices a check runs on, and what it takes to call a kernel there."""

from __future__ import annotations

from oplab.checker.request import Request
from oplab.checker.subject import Subject
from oplab.operators import Operator


def devices_for(operator: Operator, request: Request) -> list[str]:
    return [request.device] if request.device else list(operator.kernels) or ["cpu"]


def on_devices(subjects: list[Subject], request: Request) -> list[Subject]:
    """The subjects, with kernels that take NumPy arrays."""
    return subjects
