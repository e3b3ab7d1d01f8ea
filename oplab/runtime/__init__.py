"""Runs operators and graphs. Importing this package makes both callable."""

from oplab.graph import Graph, doors
from oplab.operators import dispatch
from oplab.runtime import devices, execution, tracing
from oplab.runtime.devices import DeviceArray, to_device
from oplab.runtime.execution import Step
from oplab.runtime.timings import Timings
from oplab.runtime.tracing import trace
from oplab.runtime.workspace import Workspace

__all__ = ["DeviceArray", "Step", "Timings", "Workspace", "to_device", "trace"]


def _save_graph(graph: Graph, path: str) -> None:
    from oplab.formats import save_graph  # Loads protobuf, so only now.

    save_graph(graph, path)


dispatch.install(tracing.call, devices.as_array)
doors.run, doors.steps, doors.save = execution.call, execution.steps, _save_graph
