"""Explicit vectors for loops over rows: `LANES` floats as one value, with arithmetic, loads and stores.

LLVM vectorises a plain loop well if it is long and has no maximum in it. Over rows of 64, its overlap checks and scalar
remainders take most of the time. Here a row's last vector is masked, so one short loop serves every length. LLVM cuts
the vectors to whatever the processor has.

Numba has no 16-bit floats, so a loop gets their bits: bfloat16 as uint16, and float16 as int16. A load makes float32
of them, and a store rounds.

Each function's Python body says what it does, and is what runs when a kernel is debugged.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from oplab_kernels.scalars import Real

LANES = 16
Vector = Any
BITS_OF = {np.dtype(ml_dtypes.bfloat16): np.dtype(np.uint16), np.dtype(np.float16): np.dtype(np.int16)}
_FLOATS_OF = {bits: floats for floats, bits in BITS_OF.items()}
_BITS = cgutils.int32_t
_WORDS, _SHORTS, _SINGLES, _HALVES = (
    ir.VectorType(each, LANES) for each in (_BITS, ir.IntType(16), ir.FloatType(), ir.HalfType())
)


class VectorType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"{dtype}x{LANES}")


@register_model(VectorType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


def compiled_as(typer: Callable[..., Any], generate: Callable[..., Any]) -> Callable[[Any], Any]:
    """In a loop, the function has the result type that `typer` gives, and is the code that `generate` emits."""

    def register(function: Any) -> Any:
        type_callable(function)(lambda context: typer)
        lower_builtin(function, types.VarArg(types.Any))(generate)
        return function

    return register


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.Constant(ir.VectorType(value.type, LANES), None), value, _BITS(0))
    return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(_BITS, LANES), None))


def _lanes_below(builder: Any, count: Any) -> Any:
    positions = ir.Constant(ir.VectorType(_BITS, LANES), list(range(LANES)))
    return builder.icmp_signed("<", positions, _repeated(builder, builder.trunc(count, _BITS)))


def _converted(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    if not isinstance(target, VectorType):
        return context.cast(builder, value, source, target)
    if not isinstance(source, VectorType):
        return _repeated(builder, context.cast(builder, value, source, target.dtype))
    resize = builder.fpext if source.dtype.bitwidth < target.dtype.bitwidth else builder.fptrunc
    return resize(value, context.get_value_type(target))


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


# Memory


def _working(array: Any) -> Any:
    return types.float32 if isinstance(array.dtype, types.Integer) else array.dtype


@compiled_as(lambda x: types.NumberClass(_working(x)), lambda context, *_: context.get_dummy_value())
def working(x: np.ndarray) -> Any:
    """The type of the numbers that are loaded from `x`."""
    return np.float32 if x.dtype in _FLOATS_OF else x.dtype.type


def _decoded(builder: Any, raw: Any, dtype: Any) -> Any:
    if dtype == types.uint16:
        return builder.bitcast(builder.shl(builder.zext(raw, _WORDS), _WORDS([16] * LANES)), _SINGLES)
    return builder.fpext(builder.bitcast(raw, _HALVES), _SINGLES) if dtype == types.int16 else raw


def _encoded(builder: Any, vector: Any, dtype: Any) -> Any:
    """To the nearest, and to even. In bfloat16, the carry of that could turn a NaN into a number."""
    if dtype != types.uint16:
        return builder.bitcast(builder.fptrunc(vector, _HALVES), _SHORTS) if dtype == types.int16 else vector
    one, sixteen, under_half, quiet = (_WORDS([each] * LANES) for each in (1, 16, 0x7FFF, 0x400000))
    bits = builder.bitcast(vector, _WORDS)
    rounded = builder.add(builder.add(bits, under_half), builder.and_(builder.lshr(bits, sixteen), one))
    chosen = builder.select(builder.fcmp_unordered("uno", vector, vector), builder.or_(bits, quiet), rounded)
    return builder.trunc(builder.lshr(chosen, sixteen), _SHORTS)


def _refuse(context: Any, builder: Any, is_outside: Any) -> None:
    with builder.if_then(is_outside, likely=False):
        context.call_conv.return_user_exc(builder, IndexError, ("vector is out of bounds",))


def _access(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any, Any, Any, str]:
    """The stored type, its address, whether a whole vector is left, a mask of what is, and how masked calls end."""
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    row, at = (context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (1, 2))
    height, width = cgutils.unpack_tuple(builder, array.shape)
    if context.enable_boundscheck:
        is_outside = builder.or_(builder.icmp_unsigned(">=", row, height), builder.icmp_signed("<", at, at.type(0)))
        _refuse(context, builder, is_outside)
    pointer, left = builder.gep(array.data, [builder.add(builder.mul(row, width), at)]), builder.sub(width, at)
    vector = context.get_value_type(VectorType(kind.dtype))
    is_whole, suffix = builder.icmp_signed(">=", left, left.type(LANES)), f"v{LANES}{vector.element.intrinsic_name}.p0"
    return vector, builder.bitcast(pointer, vector.as_pointer()), is_whole, _lanes_below(builder, left), suffix


def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (stored, pointer, is_whole, mask, suffix), dtype = (
        _access(context, builder, signature, arguments),
        signature.args[0].dtype,
    )
    fill = _converted(context, builder, arguments[3], signature.args[3], signature.return_type)
    result = cgutils.alloca_once(builder, fill.type)
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            builder.store(_decoded(builder, builder.load(pointer, align=1), dtype), result)
        with part:
            raw = _call(builder, f"llvm.masked.load.{suffix}", stored, pointer, _BITS(1), mask, stored(None))
            builder.store(builder.select(mask, _decoded(builder, raw, dtype), fill), result)
    return builder.load(result)


def _load_whole(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    _, pointer, is_whole, _, _ = _access(context, builder, signature, arguments)
    if context.enable_boundscheck:
        _refuse(context, builder, builder.not_(is_whole))
    return _decoded(builder, builder.load(pointer, align=1), signature.args[0].dtype)


def _store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (_, pointer, is_whole, mask, suffix), out = _access(context, builder, signature, arguments), signature.args[0]
    vector = _converted(context, builder, arguments[3], signature.args[3], VectorType(_working(out)))
    raw = _encoded(builder, vector, out.dtype)
    with builder.if_else(is_whole, likely=True) as (whole, part):
        with whole:
            builder.store(raw, pointer, align=1)
        with part:
            _call(builder, f"llvm.masked.store.{suffix}", ir.VoidType(), raw, pointer, _BITS(1), mask)
    return context.get_dummy_value()


def _is_matrix(x: Any) -> bool:
    return bool(x.ndim == 2 and x.layout == "C")


def _as_floats(x: np.ndarray) -> np.ndarray:
    return x.view(_FLOATS_OF.get(x.dtype, x.dtype))


@compiled_as(lambda x, row, at, fill: VectorType(_working(x)) if _is_matrix(x) else None, _load)
def load(x: np.ndarray, row: int, at: int, fill: Real) -> Vector:
    """From a C-contiguous matrix, with `fill` in the lanes past the end of the row."""
    return np.concatenate([_as_floats(x)[row, at : at + LANES], np.full(LANES, fill, working(x))])[:LANES]


@compiled_as(lambda x, row, at: VectorType(_working(x)) if _is_matrix(x) else None, _load_whole)
def load_whole(x: np.ndarray, row: int, at: int) -> Vector:
    """For a loop that does little else, and knows that the row goes on so far."""
    return _as_floats(x)[row, at + np.arange(LANES)].astype(working(x))


@compiled_as(lambda out, row, at, vector: types.none if _is_matrix(out) else None, _store)
def store(out: np.ndarray, row: int, at: int, vector: Vector) -> None:
    """Lanes past the end of the row are dropped."""
    _as_floats(out)[row, at : at + LANES] = vector[: max(out.shape[1] - at, 0)]


@compiled_as(lambda vector: vector.dtype, lambda _, builder, __, given: builder.extract_element(given[0], _BITS(0)))
def first_lane(vector: Vector) -> Real:
    return vector[0]


def _first(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    count, vector, fill = arguments
    count = builder.select(builder.icmp_signed("<", count, count.type(LANES)), count, count.type(LANES))
    fill = _converted(context, builder, fill, signature.args[2], signature.return_type)
    return builder.select(_lanes_below(builder, count), vector, fill)


@compiled_as(lambda count, vector, fill: vector, _first)
def keep_first(count: int, vector: Vector, fill: Real) -> Vector:
    """So many lanes of a vector, and `fill` in the rest."""
    return np.asarray(np.where(np.arange(LANES) < count, vector, fill), vector.dtype)


def _convert(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _converted(context, builder, arguments[0], signature.args[0], signature.return_type)


@compiled_as(lambda value, dtype: VectorType(dtype.dtype), _convert)
def vector_of(value: Vector | Real, dtype: Any) -> Vector:
    """A number in every lane, or a vector in another dtype."""
    return np.full(LANES, value, dtype)


# Arithmetic. A number beside a vector takes its dtype. Products and sums may fuse, but are never reordered.


def _vector_among(a: Any, b: Any) -> Any:
    vectors = [each for each in (a, b) if isinstance(each, VectorType)]
    return max(vectors, key=lambda vector: vector.dtype.bitwidth, default=None)


def _lanewise(combine: Callable[..., Any]) -> Callable[..., Any]:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return combine(builder, *(_converted(context, builder, *pair, signature.return_type) for pair in pairs))

    return generate


def _instruction(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


for _stem, _name in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    for _function in (getattr(operator, _stem), getattr(operator, f"i{_stem}")):
        type_callable(_function)(lambda context: _vector_among)
        for _kinds in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
            lower_builtin(_function, *_kinds)(_lanewise(_instruction(_name)))


def _choosing(comparison: str, keeps_nan: bool = False) -> Callable[..., Any]:
    def combine(builder: Any, a: Any, b: Any) -> Any:
        chosen = builder.select(builder.fcmp_ordered(comparison, a, b), a, b)
        nan = a.type([np.nan] * LANES if isinstance(a.type, ir.VectorType) else np.nan)
        return builder.select(builder.fcmp_unordered("uno", a, b), nan, chosen) if keeps_nan else chosen

    return combine


def _vector_or_number(a: Any, b: Any) -> Any:
    return _vector_among(a, b) or b


@compiled_as(_vector_or_number, _lanewise(_choosing(">")))
def larger(a: Vector | Real, b: Vector | Real) -> Vector | Real:
    """One instruction, which gives `b` if either is NaN."""
    return np.where(a > b, a, b)


@compiled_as(_vector_or_number, _lanewise(_choosing("<")))
def smaller(a: Vector | Real, b: Vector | Real) -> Vector | Real:
    return np.where(a < b, a, b)


@compiled_as(_vector_or_number, _lanewise(_choosing(">", keeps_nan=True)))
def maximum(a: Vector | Real, b: Vector | Real) -> Vector | Real:
    """NaN if either is."""
    return np.maximum(a, b)


@compiled_as(_vector_or_number, _lanewise(_choosing("<", keeps_nan=True)))
def minimum(a: Vector | Real, b: Vector | Real) -> Vector | Real:
    return np.minimum(a, b)


def _sign(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (result,) = (vector,) = arguments
    for comparison, value in ((">", 1), ("<", -1)):
        is_so = builder.fcmp_ordered(comparison, vector, vector.type(None))
        result = builder.select(is_so, vector.type([value] * LANES), result)
    return result


@compiled_as(lambda vector: vector, _sign)
def sign(vector: Vector) -> Vector:
    return np.sign(vector)


def _across(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    function, kind = signature.args
    combine = context.get_function(function, function.get_call_type(context.typing_context, (kind, kind), {}))
    vector, distance = arguments[1], LANES
    while distance := distance // 2:
        partners = ir.Constant(ir.VectorType(_BITS, LANES), [lane ^ distance for lane in range(LANES)])
        vector = combine(builder, (builder.shuffle_vector(vector, vector, partners), vector))
    return builder.extract_element(vector, _BITS(0))


@compiled_as(lambda combine, vector: vector.dtype, _across)
def across(combine: Callable[..., Any], vector: Vector) -> Real:
    """The lanes made into one number, by `add` or one of the four functions above."""
    while len(vector) > 1:
        vector = combine(vector[len(vector) // 2 :], vector[: len(vector) // 2])
    return vector[0]


@compiled_as(_vector_or_number, _lanewise(_instruction("fadd")))
def add(a: Vector | Real, b: Vector | Real) -> Vector | Real:
    return a + b


def _power_of_two(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    shift = _repeated(builder, _BITS(23)) if isinstance(signature.return_type, VectorType) else _BITS(23)
    return builder.bitcast(builder.shl(builder.bitcast(arguments[0], shift.type), shift), arguments[0].type)


@compiled_as(lambda shifted: shifted, _power_of_two)
def power_of_two(shifted: Vector | Real) -> Vector | Real:
    """2 ** k, where the low bits of float32 `shifted` hold k + 127."""
    return (shifted.view(np.int32) << 23).view(np.float32)


def _library_exp(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _call(builder, f"llvm.exp.v{LANES}f{signature.return_type.dtype.bitwidth}", arguments[0].type, *arguments)


@compiled_as(lambda vector: vector, _library_exp)
def library_exp(vector: Vector) -> Vector:
    """The C library's `exp`, a lane at a time."""
    return np.exp(vector)
