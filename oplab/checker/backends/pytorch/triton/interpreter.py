"""Triton's interpreter, with every access checked against the arguments' memory, and with bfloat16 arithmetic."""

from __future__ import annotations

import contextlib
import inspect
import linecache
import math
import time
import traceback
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import FunctionType
from typing import Any

import ml_dtypes
import numpy as np
import torch
import triton.language as tl
from torch.utils._python_dispatch import _disable_current_modes
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime import interpreter as theirs
from triton.runtime.errors import InterpreterError
from triton.runtime.jit import JITFunction

from oplab.checker.backends.protocol import Launches
from oplab.checker.backends.pytorch.calls import Call
from oplab.checker.backends.pytorch.triton import libdevice
from oplab.checker.model.failure import Fault, NotTried, OutOfTime, TooCostly
from oplab.nesting import leaves
from oplab.types import BFLOAT16

_BUILDER = theirs.interpreter_builder
_NUMPY_DTYPE, _MEMORY, _ARGUMENT = theirs._get_np_dtype, theirs._interpreter, theirs._implicit_cvt
_STORED_AS = {
    tl.float8e4nv: ml_dtypes.float8_e4m3fn,
    tl.float8e5: ml_dtypes.float8_e5m2,
    tl.float8e4b8: ml_dtypes.float8_e4m3fnuz,
    tl.float8e5b16: ml_dtypes.float8_e5m2fnuz,
}
"""The interpreter keeps these as their bits."""
_ABSENT = object()


@contextlib.contextmanager
def replaced(owner: Any, **attributes: Any) -> Iterator[None]:
    before = {name: vars(owner).get(name, _ABSENT) for name in attributes}
    for name, value in attributes.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            delattr(owner, name) if value is _ABSENT else setattr(owner, name, value)


class Interpreter:
    """For the launches of one call."""

    def __init__(self, launches: Launches, call: Call) -> None:
        self.launches, self.call = launches, call
        self.accesses = self._accesses_before = 0
        self._bounds: list[tuple[str, range, torch.Tensor]] = []

    def launch(self, kernel: Any, grid: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self.launches.is_interpreted, self._accesses_before = True, self.accesses
        named = dict(zip(kernel.arg_names, arguments, strict=False)) | keywords
        tensors = [(name, getattr(x, "base", x)) for name, each in named.items() for x in leaves(each)]
        self._bounds = [(name, self.call.bounds(x), x) for name, x in tensors if torch.is_tensor(x)]

        def programs(converted: dict[str, Any]) -> tuple[int, ...]:
            """The function gets plain numbers, as on a GPU."""
            return tuple(map(int, grid(converted | named) if callable(grid) else grid))

        executor = theirs.GridExecutor(_rewritten(kernel.fn), kernel.arg_names, programs)
        # On the CPU the kernel works in the tensors' own memory.
        is_in_place = all(x.is_cpu for *_, x in self._bounds)
        if is_in_place:
            executor._init_args_hst, executor._restore_args_dev = (lambda *given: given), (lambda *_: None)
        else:
            self._bounds = []
        try:
            with _disable_current_modes(), self._checked(), _mended():
                executor(*arguments, **keywords)
        except InterpreterError as error:
            raise _plainer(error) from error.__cause__

    def _checked(self) -> contextlib.AbstractContextManager[None]:
        def checked(name: str, verb: str, pointer_at: int, mask_at: int | None) -> Callable[..., Any]:
            method = getattr(_BUILDER, name)

            def access(*operands: Any, **keywords: Any) -> Any:
                self._access(verb, operands[pointer_at], None if mask_at is None else operands[mask_at])
                return method(*operands, **keywords)

            return access

        def from_address(*operands: Any) -> Any:
            self._bounds = []  # Such a pointer may lead anywhere.
            return type(_BUILDER).create_int_to_ptr(_BUILDER, *operands)

        return replaced(
            _BUILDER,
            create_masked_load=checked("create_masked_load", "read", 0, 1),
            create_masked_store=checked("create_masked_store", "wrote", 0, 2),
            create_atomic_rmw=checked("create_atomic_rmw", "wrote", 1, 3),
            create_atomic_cas=checked("create_atomic_cas", "wrote", 0, None),
            create_int_to_ptr=from_address,
        )

    def _access(self, verb: str, pointers: Any, mask: Any) -> None:
        self.accesses += 1
        self.launches.accesses += 1
        self._require_affordable()
        addresses = (
            pointers.data if mask is None else pointers.data[np.broadcast_to(mask.data, pointers.data.shape) != 0]
        )
        if not addresses.size or not self._bounds:
            return
        low, high = int(addresses.min()), int(addresses.max())
        if any(low in bounds and high in bounds for _, bounds, _ in self._bounds):
            return
        inside = [(addresses >= bounds.start) & (addresses < bounds.stop) for _, bounds, _ in self._bounds]
        if (outside := addresses[~np.any(inside, axis=0)]).size:
            raise self._out_of_bounds(verb, int(outside[0]), int(addresses.flat[0]))

    def _require_affordable(self) -> None:
        if time.monotonic() > self.launches.deadline:
            raise OutOfTime
        # The programs that have run tell what the others will cost.
        done = int(np.ravel_multi_index(_BUILDER.grid_idx, _BUILDER.grid_dim)) + 1
        expected = self._accesses_before + (self.accesses - self._accesses_before) * math.prod(_BUILDER.grid_dim) / done
        if expected > self.launches.most_accesses and (done > 1 or self.accesses > self.launches.most_accesses):
            raise TooCostly(expected / self.launches.most_accesses, math.prod(_BUILDER.grid_dim))

    def _out_of_bounds(self, verb: str, address: int, first: int) -> Fault:
        def distance(bounds: range) -> int:
            return 0 if first in bounds else max(bounds.start - address, address - bounds.stop)

        name, bounds, tensor = min(self._bounds, key=lambda each: distance(each[1]))
        offset, size = ((each - tensor.data_ptr()) // tensor.itemsize for each in (address, bounds.stop))
        frames = [each for each in traceback.extract_stack() if each.filename != __file__]
        line = next(each for each in reversed(frames) if not each.filename.startswith(theirs.triton.__path__[0]))
        code = linecache.getline(line.filename, line.lineno or 0).strip()
        program = ", ".join(str(at) for at, size in zip(_BUILDER.grid_idx, _BUILDER.grid_dim, strict=True) if size > 1)
        return Fault(
            "bounds",
            f"{verb} out of bounds, at {name} + {offset} where it has {size} element{'s' * (size != 1)}, "
            f"in program {program or 0} of {line.name}: {code}",
            traceback="".join(traceback.format_list([line])),
        )


def _plainer(error: Exception) -> BaseException:
    """What the kernel raised, which the interpreter has wrapped."""
    cause = error.__cause__ or error
    if isinstance(cause, NotImplementedError):
        return NotTried(f"Triton's interpreter cannot run it ({cause}); check it on a GPU")
    is_static = isinstance(cause, AssertionError) and "static_assert" in "".join(
        traceback.format_tb(cause.__traceback__)
    )
    return CompileTimeAssertionFailure(None, None, str(cause)) if is_static else cause


@lru_cache(maxsize=256)
def _rewritten(function: Any) -> Any:
    """It is made from the source, and so loses the closure that the compiler would see."""
    used, rewritten = inspect.getclosurevars(function), theirs.FunctionRewriter(function).rewrite_ast()
    captured = dict(used.nonlocals)
    captured |= {
        name: libdevice.stand_in(each.__name__)
        for name, each in {**used.globals, **captured}.items()
        if libdevice.is_from_libdevice(each)
    }
    if not captured:
        return rewritten
    whole = FunctionType(rewritten.__code__, rewritten.__globals__ | captured, None, rewritten.__defaults__)
    whole.__annotations__ = rewritten.__annotations__
    return whole


@contextlib.contextmanager
def _mended() -> Iterator[None]:
    """As it comes, the interpreter adds the bits of bfloat16 numbers as integers, and truncates where a GPU rounds."""

    def call(function: Any, *arguments: Any, **keywords: Any) -> Any:
        return _rewritten(function.fn)(*arguments, **keywords)

    def dot(a: Any, b: Any, *others: Any) -> Any:
        a, b = (_cast(each, tl.float32) if each.dtype.scalar in (tl.bfloat16, *_STORED_AS) else each for each in (a, b))
        return type(_BUILDER).create_dot(_BUILDER, a, b, *others)

    language = theirs._patch_lang(_both_languages)
    language.set_attr(tl.tensor, "__index__", lambda self: int(self.handle.data.item()))  # 3.6's fails on NumPy 2.4
    for module, functions in libdevice.STAND_INS.items():
        for name, function in functions.items():
            language.set_attr(module, name, function)
    try:
        with (
            replaced(JITFunction, __call__=call),
            replaced(theirs.InterpretedFunction, __call__=call),
            replaced(
                theirs,
                _get_np_dtype=_dtype,
                _interpreter=_Memory(),
                _implicit_cvt=_argument,
                _patch_lang=lambda _: theirs._LangPatchScope(),
            ),
            replaced(
                _BUILDER,
                cast_impl=_cast,
                create_fp_to_fp=_cast,
                create_dot=dot,
                get_bf16=partial(_constant, tl.bfloat16),
            ),
        ):
            yield
    finally:
        language.restore()


_both_languages = FunctionType((lambda: None).__code__, {"tl": tl, "core": tl.core})
"""Triton prepares the modules that are a function's globals. Doing so once for a launch is ten times as fast."""


class _Memory:
    """Triton's compiled loads and stores, to which bfloat16 has to go as its bits."""

    def __getattr__(self, name: str) -> Any:
        return getattr(_MEMORY, name)

    def load(self, pointers: np.ndarray, mask: np.ndarray, other: np.ndarray, dtype: np.dtype) -> np.ndarray:
        other = _as_bits(other)
        return np.asarray(_MEMORY.load(pointers, mask, other, other.dtype if dtype == BFLOAT16 else dtype)).view(dtype)

    def store(self, pointers: np.ndarray, values: np.ndarray, mask: np.ndarray) -> None:
        _MEMORY.store(pointers, _as_bits(values), mask)

    def atomic_rmw(self, operation: Any, pointers: np.ndarray, values: np.ndarray, mask: np.ndarray, order: Any) -> Any:
        if values.dtype != BFLOAT16:
            return _MEMORY.atomic_rmw(operation, pointers, values, mask, order)
        if operation != _MEMORY.RMW_OP.FADD:
            raise NotImplementedError("an atomic on bfloat16 that is not an addition")
        before = np.zeros_like(values)
        for index in map(tuple, np.argwhere(mask)):
            one, is_on = pointers[index].reshape(1), np.ones(1, bool)
            before[index] = self.load(one, is_on, np.zeros(1, BFLOAT16), BFLOAT16)[0]
            self.store(one, (before[index] + values[index]).reshape(1), is_on)
        return before


def _as_bits(values: np.ndarray) -> np.ndarray:
    return values.view(np.uint16) if values.dtype == BFLOAT16 else values


def _dtype(dtype: Any) -> np.dtype:
    return BFLOAT16 if dtype.scalar == tl.bfloat16 else _NUMPY_DTYPE(dtype)


def _argument(value: Any) -> Any:
    """The compiler takes a float as a float32."""
    return tl.tensor(_constant(tl.float32, value), tl.float32) if isinstance(value, float) else _ARGUMENT(value)


def _constant(dtype: Any, value: float) -> Any:
    return theirs.TensorHandle(np.array([value], _dtype(dtype)), dtype)


def _cast(source: Any, to: Any, rounding: Any = None) -> Any:
    values = source.data.view(_STORED_AS.get(source.dtype.scalar, source.data.dtype))
    if "RTZ" in str(rounding):
        return type(_BUILDER).create_fp_to_fp(_BUILDER, source, to, rounding)
    if narrow := _STORED_AS.get(to.scalar):  # A GPU saturates.
        largest = float(ml_dtypes.finfo(narrow).max)
        return theirs.TensorHandle(
            np.clip(values.astype(np.float32), -largest, largest).astype(narrow).view(np.uint8), to.scalar
        )
    return theirs.TensorHandle(values.astype(_dtype(to)), to.scalar)
