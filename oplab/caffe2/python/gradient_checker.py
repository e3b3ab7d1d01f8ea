"""Compares an operator's gradient with its slope."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from oplab.caffe2.errors import missing_names
from oplab.caffe2.proto.caffe2_pb2 import DeviceOption, OperatorDef
from oplab.caffe2.trials import GradientTrial, Trial
from oplab.caffe2.trials import gradient_for as getGradientForOp
from oplab.checker import Report

__all__ = ["GradientChecker", "getGradientForOp"]
__getattr__ = missing_names(__name__)


class GradientChecker:
    def __init__(
        self,
        stepsize: float,
        threshold: float,
        device_option: DeviceOption | None = None,
        workspace_name: str = "gradient_check",
        input_device_options: Mapping[str, DeviceOption] | None = None,
    ) -> None:
        self._stepsize, self._threshold = stepsize, threshold
        self._option, self._input_options = device_option, input_device_options
        self.report: Report | None = None
        """Why the last check failed, with its counterexample."""

    def CheckSimple(
        self,
        op: OperatorDef,
        inputs: Sequence[Any],
        input_to_check: int,
        outputs_with_grads: Iterable[int],
        grad_ops: Any = None,
        input_device_options: Mapping[str, DeviceOption] | None = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> tuple[bool, np.ndarray, np.ndarray]:
        """oplab's verdict within the threshold; the gradient; and its estimate by central differences of `stepsize`."""
        trial = Trial(self._option, op, inputs, input_device_options or self._input_options)
        if ensure_outputs_are_inferred:
            trial.require_inferred(trial.outputs())
        subject = GradientTrial(trial, input_to_check, outputs_with_grads, grad_ops)
        self.report = subject.judge(self._threshold)
        gradient = subject.gradient(subject.upstream(), trial.inputs)
        return self.report is None, gradient, _estimate(subject, self._stepsize)


def _estimate(subject: GradientTrial, step: float) -> np.ndarray:
    inputs = list(subject.trial.inputs)
    x = inputs[subject.position]

    def loss(index: tuple[int, ...], change: float) -> float:
        inputs[subject.position] = moved = x.copy()
        moved[index] += change
        return sum(np.square(y, dtype=np.float64).sum() for y in subject.forward(*inputs)) / 2

    slopes = [(loss(index, step) - loss(index, -step)) / (2 * step) for index in np.ndindex(x.shape)]
    return np.array(slopes, x.dtype).reshape(x.shape)
