"""Gradients of Python functions, computed at once."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from oplab.autodiff.graphs import Selection, gradient_graph
from oplab.autodiff.rules import Call
from oplab.autodiff.sweep import Sweep
from oplab.autodiff.tape import Tape, copy_of
from oplab.errors import DefinitionError, DTypeError, InputError
from oplab.graph import Graph, Value
from oplab.layout import owner_of
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.operators import SparseGradient, registry
from oplab.operators.operands import Symbol
from oplab.runtime import devices, execution
from oplab.runtime.tracing import as_argument, parameter_names
from oplab.types import TensorType, format_shape, is_float, shapes_agree


def vjp(f: Callable[..., Any], *arrays: Any, sparse: bool = False) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Runs `f`, and returns its output with a pullback: from the output's gradient to a tuple of the arrays'.

    An unused array gets zeros, and one that is not a float gets `None`. With `sparse`, a gradient that has only some
    rows stays a `SparseGradient`. What the pullback needs of `arrays` is copied, so they may be reused.

    >>> import numpy as np, oplab
    >>> y, pullback = oplab.vjp(lambda x: x * x, np.float32([1, 3]))
    >>> pullback(np.float32([1, 1]))
    (array([2., 6.], dtype=float32),)
    """
    arguments = tuple(map(as_argument, arrays))
    if isinstance(f, Graph):
        arguments = with_leaves(arguments, execution.bind(f, arrays, {}))
    with Tape() as tape:
        inputs = map_leaves(tape.value_of, arguments)
        outputs = map_leaves(lambda result: tape.value_of(as_argument(result)), f(*tape.arguments(inputs, arrays)))
    if not leaves(outputs):
        raise DefinitionError(
            f"{getattr(f, '__name__', f)} returned no tensor, so it has no gradient; return the result"
        )
    targets = [value for value in leaves(inputs) if is_float(value.dtype)]

    def place(node: Call, tensor: Any) -> Any:
        return devices.beside(tape.data[node.output_values[0]], tensor)

    def pullback(grad: Any) -> tuple[Any, ...]:
        sweep = Sweep(targets, tape.data.__getitem__, place if needs_placing or type(grad) is not np.ndarray else None)
        seeds = _seeds(outputs, grad)
        for value, seed in seeds:
            sweep.add(value, seed)
        sweep.run(tape.entries)
        taken = kept | {_memory_of(seed) for _, seed in seeds}
        return map_leaves(lambda x: _owned(sweep.total(x, sparse), taken) if is_float(x.dtype) else None, inputs)

    kept = set(map(_memory_of, tape.data.values()))
    needs_placing = devices.DeviceArray in map(type, tape.data.values())
    needed = {_memory_of(tape.data[value]) for value in leaves(outputs) if tape.is_needed(value)}
    return map_leaves(lambda value: _owned(tape.data[value], needed), outputs), pullback


def _memory_of(tensor: Any) -> int:
    return id(owner_of(tensor) if isinstance(tensor, np.ndarray) else tensor)


def _owned(tensor: Any, taken: set[int]) -> Any:
    """One that the caller may write into without changing the tape or another result, whose memory is `taken`."""
    if isinstance(tensor, SparseGradient):
        return SparseGradient(_owned(tensor.indices, taken), _owned(tensor.values, taken))
    if type(tensor) is np.ndarray and tensor.flags.carray and (memory := _memory_of(tensor)) not in taken:
        taken.add(memory)
        return tensor
    return tensor if isinstance(tensor, Value) else copy_of(tensor)


def _seeds(outputs: Any, grad: Any) -> list[tuple[Value, Any]]:
    """Each float output with its gradient. `None` stands for zeros, and for an output that has no gradient."""
    if outputs is None or grad is None:
        return []
    if isinstance(outputs, list | tuple):
        if not isinstance(grad, list | tuple) or len(grad) != len(outputs):
            raise InputError(f"there are {len(outputs)} outputs; pass a tuple with a gradient, or None, for each")
        return [seed for output, each in zip(outputs, grad, strict=True) for seed in _seeds(output, each)]
    if not is_float(outputs.dtype):
        return []
    if not isinstance(grad, Symbol):
        grad = np.asarray(grad, outputs.dtype) if type(grad) in (int, float, list) else devices.as_array(grad)
    if grad.dtype != outputs.dtype or not shapes_agree(grad.shape, outputs.shape):
        error = DTypeError if grad.dtype != outputs.dtype else InputError
        raise error(f"the gradient is {TensorType.of(grad)}, but the output is {outputs.type}; make them agree")
    return [(outputs, grad)]


def grad(f: Any, wrt: Selection = None, *, value: bool = False, sparse: bool = False) -> Any:
    """The gradient of a function with one scalar result: a function, or a graph if `f` is a graph.

    `wrt` picks arguments by position or name; by default, all the floats. One gradient is returned bare, and several
    as a tuple. With `value`, the result of `f` comes first.

    >>> import numpy as np, oplab
    >>> oplab.grad(oplab.grad(lambda x: x * x * x))(np.float32(2))
    array(12., dtype=float32)
    """
    if isinstance(f, Graph):
        gradient = gradient_graph(f, wrt, ones=True, value=value, sparse=sparse)
        _require_scalar(f.name, map_leaves(lambda output: gradient.value(output.name), f.outputs))
        return gradient
    name = getattr(f, "__name__", "the function")

    @functools.wraps(f, assigned=("__name__",), updated=())
    def gradient_of_f(*arguments: Any, **keywords: Any) -> Any:
        positions = _positions(f, wrt, arguments)

        def of_chosen(*chosen: Any) -> Any:
            replaced = dict(zip(positions, chosen, strict=True))
            return f(*(replaced.get(at, argument) for at, argument in enumerate(arguments)), **keywords)

        output, pullback = vjp(of_chosen, *(arguments[position] for position in positions), sparse=sparse)
        _require_scalar(name, output)
        gradients = pullback(registry.lookup("ones_like")(output))
        if value:
            return output, *gradients
        return gradients[0] if len(gradients) == 1 and not isinstance(wrt, list | tuple) else gradients

    return gradient_of_f


def _require_scalar(name: str, output: Any) -> None:
    if isinstance(output, list | tuple):
        raise DefinitionError(f"grad needs one scalar, but {name} returns {len(output)} results; add them, or use vjp")
    if output.shape or not is_float(output.dtype):
        returned = f"{output.dtype}{format_shape(output.shape)}"
        raise DefinitionError(f"grad needs a float scalar, but {name} returns {returned}; sum it, or use vjp")


def _positions(f: Callable[..., Any], wrt: Selection, arguments: tuple[Any, ...]) -> list[int]:
    if wrt is None:
        if floats := [position for position, argument in enumerate(arguments) if _holds_floats(argument)]:
            return floats
        raise DefinitionError("there is nothing to differentiate by; pass a float array as a positional argument")
    names = parameter_names(f, len(arguments))
    positions = []
    for each in wrt if isinstance(wrt, list | tuple) else [wrt]:
        if each not in names and each not in range(-len(names), len(names)):
            raise DefinitionError(f"wrt has {each!r}, but the positional arguments are ({', '.join(names)})")
        position = names.index(each) if isinstance(each, str) else each % len(names)  # type: ignore[operator]
        if position in positions or not _holds_floats(arguments[position]):
            problem = "is in wrt twice" if position in positions else "has no gradient, as it is not a float"
            raise DefinitionError(f"{names[position]} {problem}; leave it out of wrt")
        positions.append(position)
    return positions


def _holds_floats(argument: Any) -> bool:
    return any(is_float(np.dtype(getattr(leaf, "dtype", type(leaf)))) for leaf in leaves(argument))
