"""oplab: is this tensor operator right, and if not, what is the smallest input that shows it, and why?"""

import importlib
from types import ModuleType

from oplab import debugging as _debugging
from oplab import display as _display
from oplab import ops, rewrite
from oplab.autodiff import grad, gradient_graph, vjp
from oplab.campaigns import campaign
from oplab.checker import Counterexample, Example, Report, check, verify, with_strides
from oplab.checker.model import report as _report
from oplab.checker.report import text as _text
from oplab.checker.resolve import frameworks as _frameworks
from oplab.errors import DefinitionError, DeviceError, DTypeError, FormatError, InputError, OplabError
from oplab.goldens import verify_golden
from oplab.graph import Graph
from oplab.graph import graph as _graph
from oplab.inputs import (
    arrays,
    axis,
    block_table,
    booleans,
    causal_mask,
    choice,
    cumulative_lengths,
    floats,
    indices,
    integers,
    lengths,
    lists,
    number,
    optional,
    padding_mask,
    probabilities,
    strings,
)
from oplab.loading import load
from oplab.locating import locate
from oplab.operators import Operator, SparseGradient, op
from oplab.operators import dispatch as _dispatch
from oplab.operators import opaque as _opaque
from oplab.runtime import DeviceArray, Workspace, to_device, trace
from oplab.runtime import devices as _devices
from oplab.runtime import execution as _execution
from oplab.runtime import tracing as _tracing
from oplab.runtime import workspace as _workspace
from oplab.sampling import sample
from oplab.timing import Benchmark, benchmark
from oplab.types import TensorType

__all__ = [
    "Benchmark",
    "Counterexample",
    "DTypeError",
    "DefinitionError",
    "DeviceArray",
    "DeviceError",
    "Example",
    "FormatError",
    "Graph",
    "InputError",
    "Operator",
    "OplabError",
    "Report",
    "SparseGradient",
    "TensorType",
    "Workspace",
    "arrays",
    "axis",
    "benchmark",
    "block_table",
    "booleans",
    "campaign",
    "causal_mask",
    "check",
    "choice",
    "cumulative_lengths",
    "floats",
    "grad",
    "gradient_graph",
    "indices",
    "integers",
    "lengths",
    "lists",
    "load",
    "locate",
    "number",
    "op",
    "ops",
    "optional",
    "padding_mask",
    "probabilities",
    "rewrite",
    "sample",
    "strings",
    "to_device",
    "trace",
    "verify",
    "verify_golden",
    "vjp",
    "with_strides",
]

# Every call from a lower layer to a higher one. Those given by name load protobuf or widgets, so only when called.
_dispatch.run_operator.fill(_tracing.call)
_dispatch.as_array.fill(_devices.as_array)
_opaque.runners["torch"].fill("oplab.importers.pytorch.calls:run")
_opaque.runners["onnx"].fill("oplab.importers.onnx.calls:run")
_tracing.trace_module.fill("oplab.importers.pytorch.tracing:trace_module")
_tracing.tensor_as_array.fill("oplab.checker.backends.pytorch.tensors:to_array")
_execution.fuse.fill("oplab.ops.fusion:fuse_what_pays")
_graph.run_graph.fill(_execution.call)
_graph.step_graph.fill(_execution.steps)
_graph.save_graph.fill("oplab.formats.graphs:save_graph")
_workspace.save_blobs.fill("oplab.formats.workspaces:save_blobs")
_workspace.load_blobs.fill("oplab.formats.workspaces:load_blobs")
_report.check.fill(check)
_report.arguments.fill(_frameworks.arguments_of)
_report.debug.fill(_debugging.debug)
_report.describe.fill(_text.describe)
_report.save.fill("oplab.checker.report.saving:save")
_display.mimebundle.fill("oplab.views:mimebundle")
_display.figure.fill("oplab.views:figure")
_display.explorer.fill("oplab.views:explore")


def __getattr__(name: str) -> ModuleType:
    """The edges are imported on first use: they load widgets, frameworks or protobuf."""
    if name not in ("adapters", "caffe2", "formats", "views"):
        raise AttributeError(f"module 'oplab' has no attribute {name!r}")
    return importlib.import_module(f"oplab.{name}")
