"""Runs the steps of a NumPy reference: with rounding noise, on a tape for its derivative, or both."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from oplab.checker.backends.noise import Kind, Noise
from oplab.checker.backends.numpy import derivatives
from oplab.checker.backends.numpy.composites import COMPOSITES
from oplab.checker.backends.numpy.derivatives import Rule
from oplab.checker.backends.numpy.tape import Pullback, Tape
from oplab.checker.backends.numpy.traced import Traced, plain
from oplab.checker.backends.selections import Selection
from oplab.checker.model.constants import MOST_STEPS
from oplab.checker.model.failure import NoDerivative
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.types import is_inexact

_UFUNC_KINDS = {
    name: kind
    for kind, names in {
        Kind.EXACT: "absolute fabs positive conjugate sign copysign floor ceil rint trunc heaviside equal "
        "not_equal less less_equal greater greater_equal isnan isinf isfinite signbit logical_and logical_or "
        "logical_not logical_xor maximum minimum fmax fmin",
        Kind.NEGATION: "negative",
        Kind.SCALING: "multiply square sqrt",
        Kind.DIVISION: "divide reciprocal",
        Kind.ADDITION: "add",
        Kind.SUBTRACTION: "subtract",
        Kind.MATMUL: "matmul vecdot matvec vecmat",
    }.items()
    for name in names.split()
}
_SELECTIONS = (np.maximum, np.minimum, np.fmax, np.fmin)
_MOVE_NAMES = """append array_split atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_to column_stack compress
concatenate copy delete diag diagonal dstack expand_dims flip fliplr flipud hsplit hstack insert matrix_transpose
moveaxis ravel repeat reshape roll rot90 select sort split squeeze stack swapaxes take take_along_axis tile transpose
tril triu vsplit vstack where"""
_MOVES = {*(getattr(np, name) for name in _MOVE_NAMES.split()), np.lib.stride_tricks.sliding_window_view}
_COPYING_PADS = ("constant", "edge", "reflect", "symmetric", "wrap")
_CONSTANTS = (np.zeros_like, np.ones_like, np.empty_like, np.full_like)
_FUNCTION_KINDS: dict[Any, Kind] = {
    **dict.fromkeys((np.real, np.imag, np.unique, np.partition, np.nan_to_num, np.nanmax, np.nanmin), Kind.EXACT),
    **dict.fromkeys((np.convolve, np.correlate), Kind.CONVOLUTION),
    **dict.fromkeys((np.inner, np.vdot), Kind.MATMUL),
    **dict.fromkeys((np.trace, np.bincount), Kind.SUM),
}


class TooManySteps(Exception):
    pass


class Steps:
    def __init__(self, noise: Noise | None, tape: Tape | None = None) -> None:
        self.noise, self.tape = noise, tape
        self.is_complete = True
        self._count = 0

    def wrap(self, values: Any) -> Any:
        """Booleans and single integers stay as they are, as they only steer."""
        if not isinstance(values, np.ndarray | np.generic):
            return values
        if not is_inexact(values.dtype):
            return Traced(self, values, values.dtype) if values.dtype.kind in "iu" and values.ndim else values
        if self.tape and values.dtype.kind == "c":
            raise NoDerivative
        return Traced(self, np.asarray(values, np.complex128) if self.tape else values, values.dtype)

    def lose_sight(self) -> None:
        if self.tape:
            raise NoDerivative
        self.is_complete = False

    # Moves

    def move(self, function: Any, *arguments: Any, **options: Any) -> Any:
        self._count_step()
        floats = [each for each in leaves(arguments) if isinstance(each, Traced) and is_inexact(each.dtype)]
        if not (self.tape and floats):
            return map_leaves(self.wrap, function(*plain(arguments), **_plain_options(options)))
        data = map_leaves(lambda each: each.data if isinstance(each, Traced) else each, arguments)
        dtype = max((each.dtype for each in floats), key=lambda each: each.itemsize)
        return map_leaves(
            lambda each: Traced(self, each, dtype) if each.dtype.kind == "c" else self.wrap(each),
            function(*data, **_plain_options(options)),
        )

    def assign(self, target: Traced, index: Any, source: Any) -> None:
        self._count_step()
        if isinstance(source, list | tuple):
            source = np.stack(source)
        target.data[index] = source.data if isinstance(source, Traced) and target.is_numbered else plain(source)

    # Arithmetic

    def _count_step(self) -> None:
        self._count += 1
        if self._count > MOST_STEPS:
            raise TooManySteps

    def _compute(
        self, kind: Kind, function: Callable[..., Any], arguments: Sequence[Any], rules: Sequence[Rule | None] = ()
    ) -> Any:
        self._count_step()
        values = plain(list(arguments))
        has_floats = any(map(_rounds, values))
        places = [at for at, each in enumerate(values) if _rounds(each) or (has_floats and _is_factor(kind, each))]

        def operation(*operands: Any) -> Any:
            replaced = dict(zip(places, operands, strict=True))
            return function(*(replaced.get(at, each) for at, each in enumerate(values)))

        if self.noise is None or not (has_floats or kind.may_make_floats):
            result = function(*values)
        else:
            result = self.noise.apply(np, kind, operation, [_operand(values[at], arguments[at]) for at in places])
        numbered = [at for at, each in enumerate(arguments) if isinstance(each, Traced) and each.is_numbered]
        if not (self.tape and numbered):
            return map_leaves(self.wrap, result)

        def record(each: Any) -> Any:
            if not _rounds(each) or each.dtype.kind == "c":
                return self.wrap(each)
            assert self.tape
            operands = [
                (arguments[at].data, self._pullback(rules[at], each, values) if at < len(rules) else None)
                for at in numbered
            ]
            numbers = self.tape.record(each, operands)
            return Traced(self, numbers if each.ndim else numbers[()], each.dtype)

        return map_leaves(record, result)

    def _pullback(self, rule: Rule | None, result: Any, operands: list[Any]) -> Pullback | None:
        def pullback(gradient: np.ndarray) -> Any:
            assert rule
            if self.noise is None:
                return rule(gradient, result, *operands)
            return plain(rule(*map(Steps(self.noise).wrap, (gradient, result, *operands))))

        return rule and pullback

    def total(self, places: np.ndarray, terms: np.ndarray, size: int) -> np.ndarray:
        add = partial(np.bincount, places, minlength=size)
        if self.noise is None or np.bincount(places).max() == 1:
            return add(terms)
        return np.asarray(self.noise.apply(np, Kind.SUM, add, [terms.astype(np.float64)]))

    def cast(self, x: Any, dtype: Any) -> Any:
        if np.dtype(dtype) == x.dtype:
            return x.copy()
        return self._compute(Kind.CAST, lambda each: each.astype(dtype), [x], derivatives.of_ufunc("positive"))

    def ufunc(self, ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if method == "at":
            return self._at(ufunc, *inputs)
        (out, *_), dtype = options.pop("out", (None,)), options.pop("dtype", None)
        if dtype is not None and not is_inexact(np.dtype(dtype)):
            options["dtype"], dtype = dtype, None
        elif dtype is not None:
            inputs = tuple(x.astype(dtype) if hasattr(x, "astype") else x for x in inputs)
        where = plain(options.pop("where", True)) if method == "__call__" else True
        result = self._ufunc(ufunc, method, inputs, _plain_options(options))
        if out is None or (isinstance(out, Traced) and isinstance(out.data, np.generic)):  # a scalar cannot change
            return result
        out[...] = result if where is True else np.where(where, result, out)
        return out

    def _ufunc(self, ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
        name, call = ufunc.__name__, partial(getattr(ufunc, method), **options)
        if ufunc in _SELECTIONS and not any(np.iscomplexobj(plain(x)) for x in inputs):
            return self.move(call, *inputs)
        if method == "__call__":
            if ufunc is np.power and isinstance(inputs[1], int | float) and inputs[1] == 2:
                return np.square(inputs[0])
            kind = _UFUNC_KINDS.get(name, Kind.OPAQUE if ufunc.signature or ufunc.nout > 1 else Kind.FUNCTION)
            if ufunc.types[0].endswith("->O"):  # made by `np.frompyfunc`
                call = partial(_as_floats, call)
            return self._compute(kind, call, inputs, derivatives.of_ufunc(name))
        if method == "outer":
            return ufunc(inputs[0][(..., *[None] * np.ndim(inputs[1]))], inputs[1])
        if initial := (ufunc is np.add and options.pop("initial", 0)):
            return self._ufunc(ufunc, method, inputs, options) + initial
        kind = {"add": Kind.SUM, "multiply": Kind.PRODUCT}.get(name, _UFUNC_KINDS.get(name, Kind.OPAQUE))
        axis = options.get("axis", 0)
        rules: Sequence[Rule] = ()
        if method == "reduce":
            rules = derivatives.of_reduction(name, axis, options.get("keepdims", False), options.get("where", True))
        elif method == "accumulate" and ufunc is np.add:
            rules = derivatives.of_running_sum(axis)
        return self._compute(kind, partial(getattr(ufunc, method), **options), inputs, rules)

    def _at(self, ufunc: np.ufunc, target: Any, index: Any, *operands: Any) -> None:
        index = plain(index)

        def scatter(start: Any, *terms: Any) -> Any:
            result = np.array(start)
            ufunc.at(result, index, *terms)
            return result

        if ufunc in _SELECTIONS:
            target[...] = self.move(scatter, self.wrap(target), *operands)
            return
        rules = [*derivatives.of_ufunc("positive"), lambda grad, *_: grad[index]] if ufunc is np.add else []
        target[...] = self._compute(Kind.SUM if rules else Kind.OPAQUE, scatter, [target, *operands], rules)

    def function(self, function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if options.get("out") is not None:
            out = options.pop("out")
            out[...] = self.function(function, arguments, options)
            return out
        if function in _MOVES or (function is np.pad and _pad_mode(*arguments, **options) in _COPYING_PADS):
            return self.move(function, *arguments, **options)
        if function in (np.argmax, np.argmin, np.argsort) and self.noise and np.size(plain(arguments[0])) > 1:
            return self._select(function, plain(arguments), options)
        if function in _CONSTANTS:
            return self.wrap(function(plain(arguments[0]), *arguments[1:], **options))
        if function is np.einsum and isinstance(arguments[0], str):
            subscripts, *operands = arguments
            rules = derivatives.of_einsum(subscripts, len(operands))
            return self._compute(Kind.MATMUL, partial(np.einsum, subscripts, **options), operands, rules)
        is_composite = function in COMPOSITES and _takes(function, len(arguments), tuple(options))
        if is_composite and (result := COMPOSITES[function](*arguments, **options)) is not NotImplemented:
            return result
        nested = [list(arguments), list(options.values())]

        def call(*flat: Any) -> Any:
            positional, named = with_leaves(nested, flat)
            return function(*positional, **dict(zip(options, named, strict=True)))

        exact = call(*plain(leaves(nested)))
        if exact is None:  # It wrote into an argument.
            self.lose_sight()
        if not any(map(_rounds, leaves(exact))):
            return exact
        rules = (None, lambda grad, y, places, *_: grad[places]) if function is np.bincount else ()
        result = self._compute(_FUNCTION_KINDS.get(function, Kind.OPAQUE), call, leaves(nested), rules)
        return type(exact)(*result) if hasattr(exact, "_fields") else result

    def _select(self, function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        assert self.noise
        indices = function(*arguments, **options)
        given = {"axis": -1 if function is np.argsort else None}
        given |= dict(zip(("axis", "kind"), arguments[1:], strict=False)) | options
        is_stable = bool(given.get("stable")) or given.get("kind") in ("stable", "mergesort")
        if arguments[0].dtype.kind == "c":
            return indices
        others = self.noise.select(lambda: Selection.of(arguments[0], indices, given["axis"], is_stable=is_stable))
        return indices if others is None else others.reshape(indices.shape)[()]


def _rounds(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, np.ndarray | np.generic) and is_inexact(value.dtype))


def _is_factor(kind: Kind, value: Any) -> bool:
    """Whole numbers and masks that take part in float arithmetic."""
    if kind is Kind.MATMUL or kind is Kind.CONVOLUTION:
        return isinstance(value, np.ndarray)
    return type(value) is int and kind.is_arithmetic


def _operand(value: Any, argument: Any) -> Any:
    """A Python float for a constant, and an array for all else."""
    if type(value) in (int, float) or (isinstance(value, np.floating) and not isinstance(argument, Traced)):
        return float(value)
    return np.asarray(value) if _rounds(value) else value.astype(np.float64)


def _as_floats(call: Callable[..., Any], *operands: Any) -> np.ndarray:
    return np.asarray(call(*operands), np.float64)


def _plain_options(options: dict[str, Any]) -> dict[str, Any]:
    """An option is a constant. `np.asarray` says so if it is not."""
    return {name: np.asarray(each) if isinstance(each, Traced) else each for name, each in options.items()}


def _pad_mode(array: Any, pad_width: Any, mode: Any = "constant", **_: Any) -> Any:
    return mode


@cache
def _takes(function: Any, count: int, names: tuple[str, ...]) -> bool:
    with contextlib.suppress(TypeError):
        return bool(inspect.signature(COMPOSITES[function]).bind(*range(count), **dict.fromkeys(names)))
    return False
