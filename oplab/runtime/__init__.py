"""Runs operators and graphs."""

from oplab.runtime.devices import DeviceArray, to_device
from oplab.runtime.execution import Step
from oplab.runtime.timings import Timings
from oplab.runtime.tracing import trace
from oplab.runtime.workspace import Workspace

__all__ = ["DeviceArray", "Step", "Timings", "Workspace", "to_device", "trace"]
