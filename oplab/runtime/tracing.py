"""Turns operator calls into nodes."""

from __future__ import annotations

import inspect
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from oplab.errors import DefinitionError
from oplab.graph import Graph, Value
from oplab.nesting import leaves, map_leaves
from oplab.operators import Operator
from oplab.operators.operands import Symbol, as_operands, require_plain_attributes
from oplab.runtime import eager
from oplab.runtime.devices import DeviceArray, as_array
from oplab.runtime.tracer import Tracer
from oplab.slots import Slot
from oplab.types import TensorType, unmasked

_levels = itertools.count()

trace_module = Slot()
"""Takes a PyTorch module, its arguments and the names of its outputs, and gives the graph."""
tensor_as_array = Slot()
"""Takes a PyTorch tensor of any dtype, and gives a NumPy array."""


def call(operator: Operator, inputs: tuple[Any, ...], attrs: dict[str, Any], device: str | None) -> Any:
    """The dispatcher: a call goes to the innermost recorder among its operands, or else runs at once."""
    operands = as_operands(operator, inputs)
    symbols = [  # Without `leaves`, which would add a tenth to the time of a small call.
        operand
        for entry in operands
        for operand in (entry if type(entry) is list else (entry,))
        if type(operand) is not np.ndarray and operand is not None
    ]
    if not symbols:
        require_plain_attributes(operator, attrs)
        return eager.run(operator, operands, attrs, device)
    recorders = [symbol.recorder for symbol in symbols if isinstance(symbol, Tracer)]
    if not recorders:
        if values := [symbol for symbol in symbols if type(symbol) is not DeviceArray]:
            return values[0].graph._apply(operator, operands, attrs, device)
        require_plain_attributes(operator, attrs)
        return eager.run_anywhere(operator, operands, attrs, device)
    recorder = max(recorders, key=lambda recorder: recorder.level)
    recorder.require_open()
    return recorder.apply(operator, operands, attrs, device)


class Recorder:
    """Adds a node to `graph` for each call on its tracers, until the `with` block ends."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.level = next(_levels)
        self.origin: str | None = None
        """What to give new nodes as their origin, and below, as their device."""
        self.device: str | None = None
        self.constants: list[Value] = []
        self._open = True
        self._captured: dict[int, Value] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._open = False

    def require_open(self) -> None:
        if not self._open:
            raise DefinitionError("a traced value was used after its function had returned; return it instead")

    def tracers(self, values: Any) -> Any:
        return map_leaves(lambda value: Tracer(self, value), values)

    def arguments(self, values: Sequence[Any], given: Sequence[Any]) -> list[Any]:
        """Tracers for a function's inputs, which stand for the `given` ones."""
        tracers = self.tracers(list(values))
        for tracer, each in zip(tracers, given, strict=True):
            if isinstance(tracer, Tracer):
                tracer.is_number = type(each) is not np.ndarray and (
                    np.isscalar(each) or getattr(each, "is_number", False)
                )
        return tracers

    def owns(self, operand: Any) -> bool:
        return isinstance(operand, Tracer) and operand.recorder is self

    def apply(self, operator: Operator, operands: tuple[Any, ...], attrs: dict[str, Any], device: str | None) -> Any:
        outputs = self.graph._apply(operator, map_leaves(self.value_of, operands), attrs, device or self.device)
        for value in leaves(outputs):
            value.producer.origin = self.origin
        return self.tracers(outputs)

    def value_of(self, operand: Any) -> Value:
        """The graph's value for a tracer, or a constant for an array."""
        if self.owns(operand):
            return operand.value
        if isinstance(operand, Tracer):
            operand.recorder.require_open()
            raise DefinitionError(f"{operand!r} belongs to an enclosing trace; pass it to the function as an argument")
        if isinstance(operand, Value):
            return self.graph.value(operand)
        array = np.asarray(unmasked(operand))
        if array.dtype.hasobject or array.dtype.kind == "U":
            raise DefinitionError(f"a graph holds tensors, and a {type(operand).__name__} is not one")
        known = self._captured.get(id(array))
        if not known or known.type != TensorType.of(array) or known.data.tobytes() != array.tobytes():  # type: ignore[union-attr]
            known = self._captured[id(array)] = self.graph.constant(array)
            self.constants.append(known)
        return known

    def data_of(self, tracer: Tracer) -> Any:
        raise DefinitionError(f"{tracer!r} has no elements yet, so Python cannot branch on it; use ops.where")


def from_torch(argument: Any) -> Any:
    """`np.asarray` refuses a tensor in bfloat16, and one that requires a gradient."""
    is_tensor = (torch := sys.modules.get("torch")) and isinstance(argument, torch.Tensor) and not argument.is_cuda
    return tensor_as_array.call(argument) if is_tensor else argument


def as_argument(argument: Any) -> Any:
    """A tensor, a list of tensors or `None`. A list of numbers is one tensor."""
    if argument is None or isinstance(argument, tensors := (np.ndarray, Symbol, TensorType)):
        return argument
    if isinstance(argument, list | tuple) and argument and all(isinstance(element, tensors) for element in argument):
        return list(argument)
    if isinstance(argument, list | tuple) and any(hasattr(each, "__cuda_array_interface__") for each in argument):
        return list(map(as_array, argument))
    array = as_array(argument)
    if array.dtype.hasobject or array.dtype.kind == "U":
        raise DefinitionError(f"{argument!r} is not a tensor; bind other arguments with a lambda or functools.partial")
    return array


def trace(f: Callable[..., Any], *arrays: Any, outputs: Sequence[str] | str | None = None) -> Graph:
    """The graph of what `f` does to arrays of these dtypes and shapes. Nothing is computed.

    A `TensorType` may stand for an array, with `None` for a size that varies. The inputs are named after the
    parameters of `f`, and `outputs` names the results. `f` may be a PyTorch module, with tensors.

    >>> import numpy as np, oplab
    >>> print(oplab.trace(lambda x: oplab.ops.relu(-x), np.zeros(3, "float32"), outputs="y"))
    graph(x: float32[3]):
        negative: float32[3] = negative(x)
        relu: float32[3] = relu(negative)
        return relu as y
    """
    if (torch := sys.modules.get("torch")) and isinstance(f, torch.nn.Module):
        return trace_module.call(f, arrays, outputs)
    name = f.name if isinstance(f, Graph) else getattr(f, "__name__", "<")
    graph = Graph("graph" if name.startswith("<") else name)
    arguments = [as_argument(array) for array in arrays]
    inputs = [_declare(graph, *named) for named in zip(parameter_names(f, len(arrays)), arguments, strict=True)]
    with Recorder(graph) as recorder:
        results = map_leaves(recorder.value_of, f(*recorder.arguments(inputs, arrays)))
    count = len(leaves(results))
    if not count:
        raise DefinitionError(f"{name} returned no tensor, so its graph would compute nothing; return the result")
    if outputs is None:
        numbered = ["output"] if count == 1 else [f"output_{position}" for position in range(count)]
        outputs = f.output_names if isinstance(f, Graph) else numbered
    graph.set_outputs(results, outputs)
    return graph


def _declare(graph: Graph, name: str, argument: Any) -> Any:
    if isinstance(argument, list):
        return [_declare(graph, f"{name}_{position}", element) for position, element in enumerate(argument)]
    return None if argument is None else graph.input(graph.unique_name(name), argument.dtype, argument.shape)


def parameter_names(f: Callable[..., Any], count: int) -> list[str]:
    """A name for each of `count` positional arguments of `f`."""
    if isinstance(f, Graph):
        names = [value.name for value in f.inputs]
    else:
        try:
            parameters = list(inspect.signature(f).parameters.values())
        except ValueError:  # A built-in need not have a signature.
            parameters = []
        names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names[:count], *(f"x{position}" for position in range(len(names), count))]
