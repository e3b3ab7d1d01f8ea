"""Compares an operator's outputs across devices."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from oplab.caffe2 import devices
from oplab.caffe2.errors import missing_names
from oplab.caffe2.proto.caffe2_pb2 import DeviceOption, OperatorDef
from oplab.caffe2.trials import Trial
from oplab.checker import Report

__all__ = ["DeviceChecker"]
__getattr__ = missing_names(__name__)


class DeviceChecker:
    def __init__(self, threshold: float, device_options: Iterable[DeviceOption]) -> None:
        self._threshold, self._options = threshold, list(device_options)
        if not self._options:
            raise ValueError("there is no device to run on; pass at least one device option")
        self.report: Report | None = None
        """Why the last check failed, with its counterexample."""

    def CheckSimple(
        self,
        op: OperatorDef,
        inputs: Sequence[Any],
        outputs_to_check: Iterable[int],
        input_device_options: Mapping[str, DeviceOption] | None = None,
    ) -> bool:
        """Whether every device agrees with the first."""
        first, *others = (Trial(option, op, inputs, input_device_options) for option in self._options)
        expected, positions = first.outputs(), list(outputs_to_check)
        source = f"the first device ({devices.type_name(self._options[0].device_type)})"
        self.report = None
        if not others:
            warnings.warn("the device check was skipped, as there is one device", devices.DeviceWarning, stacklevel=1)
        for trial in others:
            outputs = trial.outputs()
            for at in positions:
                report = trial.compare(
                    op.output[at], outputs[at], expected[at], self._threshold, self._threshold, source
                )
                if report is not None:
                    self.report = report
                    return False
        return True
