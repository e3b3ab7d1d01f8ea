"""One compiled loop for a chain of elementwise steps, which keeps the values between them in registers.

Each step is rounded to its own dtype, as it is when it runs alone. The loop's source is made of the formulas in
`oplab_kernels.chains` and of positions. Numbers are its arguments, so chains that differ only in them share it.
"""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numba
import numpy as np
from numba.extending import register_jitable

from oplab_kernels import scalars
from oplab_kernels.chains import EXACT, FLOATS, Chain, Step, formula, working_type
from oplab_kernels.cpu import halves, interleaving
from oplab_kernels.cpu.launch import loop
from oplab_kernels.cpu.primitives import inlined
from oplab_kernels.cpu.threads import spread
from oplab_kernels.scalars import TWO, Real

Shape = tuple[int, ...]
_HALVES = ("float16", "bfloat16")
_SHORTEST_ROW = 32
"""Shorter rows spend their time outside the vector loop, so an input that would cut them so short is expanded."""
_LONG_ROW = 256
"""From here, the odd elements that an interleaved loop leaves over cost less than it saves."""
_LOOPS_KEPT = 256

# How an input is read. A row is a run of the last axes, along which each input either moves or stands still.
_WHOLE, _ALONG_ROW, _PER_ROW, _SINGLE = range(4)


@inlined
def tanh(x: Real) -> Real:
    below = scalars.expm1(-TWO * abs(x))
    return math.copysign(below / (TWO + below), x)


@inlined
def offset(row: int, sizes: np.ndarray, strides: np.ndarray, operand: int) -> Any:
    """Where a row starts in a broadcast input. The axes are listed from the inside out."""
    total = 0
    for axis in range(sizes.size - 1):
        total += row % sizes[axis] * strides[operand, axis]
        row //= sizes[axis]
    return np.uint64(total + row * strides[operand, sizes.size - 1])


def _rounded(value: str, step: Step, read_types: list[str]) -> str:
    if step.dtype not in _HALVES:
        return f"np.bool_({value})" if step.dtype == "bool" else f"np.{step.dtype}({value})"
    if set(read_types) == {step.dtype} and step.name in EXACT:
        return f"np.float32({value})"
    if {*read_types, step.dtype} == {"bfloat16"} and step.name in ("add", "subtract", "multiply", "divide"):
        return f"halves.nearest_bfloat16({value})"
    return f"halves.from_{step.dtype}(halves.to_{step.dtype}(np.float32({value})))"


def _source(chain: Chain, kinds: tuple[int, ...], is_long: bool) -> str:
    dtypes = [*chain.inputs, *(step.dtype for step in chain.steps)]
    if unknown := set(dtypes) - {*FLOATS, "bool"}:
        raise ValueError(f"a fused loop has no {min(unknown)}; it takes floats and booleans")
    once: list[str] = []
    per_row: list[str] = []
    body: list[str] = []
    for at, (dtype, kind) in enumerate(zip(chain.inputs, kinds, strict=True)):
        if kind in (_ALONG_ROW, _PER_ROW):
            per_row.append(f"start{at} = offset(row, sizes, strides, {at})")
        place, index = ((body, "base + i"), (body, f"start{at} + i"), (per_row, f"start{at}"), (once, "0"))[kind]
        read = f"x{at}[{index}]"
        place.append(f"v{at} = halves.from_{dtype}({read})" if dtype in _HALVES else f"v{at} = {read}")
    count = 0
    for at, step in enumerate(chain.steps, len(chain.inputs)):
        read_types = [dtypes[each] for each in step.operands]
        if not (text := formula(step.name, read_types, step.dtype)):
            raise ValueError(f"a fused loop has no {step.name!r} of {read_types}; run that step alone")
        real = f"np.{working_type([*read_types, step.dtype])}"
        numbers = range(count, count := count + step.parameters)
        once += [f"p{each} = {real}(numbers[{each}])" for each in numbers]
        arguments = [*(f"{real}(v{each:d})" for each in step.operands), *(f"p{each}" for each in numbers)]
        value = text.format(*arguments, all=", ".join(arguments), real=real)
        body.append(f"v{at} = {_rounded(value, step, read_types)}")
    for at, result in enumerate(chain.results):
        stored = f"halves.to_{dtypes[result]}(v{result:d})" if dtypes[result] in _HALVES else f"v{result:d}"
        body.append(f"y{at}[base + i] = {stored}")
    arrays = [*(f"x{at}" for at in range(len(kinds))), *(f"y{at}" for at in range(len(chain.results)))]
    shared = ", ".join([*(line.partition(" ")[0] for line in (*once, *per_row)), "base", *arrays])
    # Unsigned indices spare the test for negative ones, which would keep the loop from vectorising.
    span = "np.uint64(max(first - row * width, 0)), np.uint64(min(last - row * width, width))"
    inner = f"interleaved(element, {span}, ({shared}))" if is_long else f"for i in range({span}): element(i, {shared})"
    lines = [
        (0, [f"def element(i, {shared}):"]),
        (1, body),
        (0, [f"def fused(first, last, width, sizes, strides, numbers, {', '.join(arrays)}):"]),
        (1, [*once, "for row in range(first // width, (last + width - 1) // width):"]),
        (2, [*per_row, "base = np.uint64(row * width)", inner]),
    ]
    return "\n".join("    " * depth + line for depth, block in lines for line in block)


@functools.lru_cache(_LOOPS_KEPT)
def _compiled(source: str) -> Any:
    names: dict[str, Any] = {"np": np, "scalars": scalars, "halves": halves, "__name__": __name__}
    names |= {each.__name__: each for each in (tanh, offset, interleaving.interleaved)}
    exec(compile(source, __file__, "exec"), names)  # Numba caches only what claims to come from a file.
    for name in ("element", "fused"):
        names[name].__qualname__ += "_" + hashlib.sha256(source.encode()).hexdigest()[:16]
    # Unlike `inlined`, this lets no product and sum of two steps become one instruction, which would round once.
    register_jitable(forceinline=True, error_model="numpy", fastmath=False)(names["element"])
    return loop(names["fused"])


def can_compile(dtypes: Iterable[str]) -> bool:
    """Not where loops run as Python, for debugging, nor if the processor cannot convert one of the dtypes."""
    return not numba.config.DISABLE_JIT and all(halves.has_instructions(each) for each in dtypes if each in _HALVES)


def _row_axis(shape: Shape, own: Shape) -> int:
    """The first axis from which an input moves along every axis, or along none."""
    moves = [(axis, own[axis] > 1) for axis, size in enumerate(shape) if size > 1]
    return max((axis + 1 for axis, each in moves if each != moves[-1][1]), default=0)


def prepare(chain: Chain, numbers: Sequence[float], shapes: Sequence[Shape], shape: Shape) -> Callable[..., None]:
    """The kernel `(inputs, outputs)` for inputs of these `shapes`, which broadcast to the outputs' `shape`."""
    padded = [(1,) * (len(shape) - len(each)) + each for each in shapes]
    expanded = [
        each != shape and math.prod(each) > 1 and math.prod(shape[_row_axis(shape, each) :]) < _SHORTEST_ROW
        for each in padded
    ]
    padded = [shape if expands else each for each, expands in zip(padded, expanded, strict=True)]
    axis, size = max(_row_axis(shape, each) for each in padded), math.prod(shape)

    def kind(own: Shape) -> int:
        if math.prod(own) in (1, size):
            return _SINGLE if math.prod(own) == 1 else _WHOLE
        return _ALONG_ROW if math.prod(own[axis:]) > 1 else _PER_ROW

    compiled = _compiled(_source(chain, tuple(map(kind, padded)), math.prod(shape[axis:]) >= _LONG_ROW))
    outer = range(axis)[::-1]
    layout = (
        math.prod(shape[axis:]),
        np.array([shape[each] for each in outer], np.int64),
        np.array([[math.prod(own[each + 1 :]) * (own[each] > 1) for each in outer] for own in padded], np.int64),
        np.array(numbers, np.float64),
    )

    def kernel(inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        if size:
            if any(expanded):
                inputs = [np.broadcast_to(x, shape) if each else x for x, each in zip(inputs, expanded, strict=True)]
            arrays = [_flat(x, writable=False) for x in inputs] + [_flat(y, writable=True) for y in outputs]
            spread(compiled, size, 4 * size, *layout, *arrays)

    return kernel


@functools.lru_cache(_LOOPS_KEPT)
def one_step(name: str, numbers: tuple[str, ...], *arrays: tuple[np.dtype, Shape]) -> Callable[..., None] | None:
    """`prepare` for a lone step, if there is a loop for it. The last array is its result, and numbers come as hex."""
    (*inputs, result), (*shapes, shape) = [dtype.name for dtype, _ in arrays], [each for _, each in arrays]
    if formula(name, inputs, result) and all(dtype.isnative for dtype, _ in arrays) and can_compile([*inputs, result]):
        chain = Chain(tuple(inputs), (Step(name, tuple(range(len(inputs))), len(numbers), result),), (len(inputs),))
        return prepare(chain, list(map(float.fromhex, numbers)), shapes, shape)
    return None


def _flat(array: np.ndarray, writable: bool) -> np.ndarray:
    """Numba compiles again for a read-only array, so all inputs are made to look like one."""
    flat = array.ravel()
    flat = flat.view(np.uint16) if flat.itemsize == 2 else flat
    if not writable:
        flat.setflags(write=False)
    return flat
