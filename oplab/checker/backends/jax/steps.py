"""Walks the jaxpr of a JAX reference, and shows each primitive to a `Noise`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core

from oplab.checker.backends.noise import Kind, Noise
from oplab.checker.backends.selections import Selection
from oplab.nesting import leaves
from oplab.types import is_inexact

_KINDS = {
    name: kind
    for kind, names in {
        Kind.EXACT: """abs sign floor ceil round max min clamp select_n eq ne lt le gt ge is_finite argmax argmin
        reduce_max reduce_min cummax cummin reduce_window_max reduce_window_min sort top_k reshape squeeze transpose
        broadcast_in_dim concatenate stack unstack split slice dynamic_slice dynamic_update_slice gather scatter
        scatter-max scatter-min pad rev tile copy iota stop_gradient real imag complex conj nextafter device_put
        bitcast_convert_type select_and_gather_add""",
        Kind.NEGATION: "neg",
        Kind.CAST: "convert_element_type reduce_precision",
        Kind.SCALING: "mul sqrt square",
        Kind.DIVISION: "div",
        Kind.ADDITION: "add add_any",
        Kind.SUBTRACTION: "sub",
        Kind.FUNCTION: """exp exp2 expm1 log log1p logistic pow integer_pow rsqrt cbrt rem sin cos tan asin acos atan
        atan2 sinh cosh tanh asinh acosh atanh erf erfc erf_inv lgamma digamma bessel_i0e bessel_i1e""",
        Kind.SUM: "reduce_sum cumsum reduce_window_sum scatter-add",
        Kind.MATMUL: "dot_general",
        Kind.CONVOLUTION: "conv_general_dilated",
        Kind.PRODUCT: "reduce_prod cumprod",
    }.items()
    for name in names.split()
}
_CALLS = {"jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat", "remat2"}


def noisy(function: Callable[..., Any], noise: Noise) -> Callable[..., Any]:
    """Only the arrays among its arguments are traced."""

    def run(*arguments: Any) -> Any:
        flat, structure = jax.tree.flatten(arguments)
        places = [at for at, leaf in enumerate(flat) if isinstance(leaf, jax.Array)]

        def of_arrays(*arrays: Any) -> Any:
            replaced = dict(zip(places, arrays, strict=True))
            return function(*structure.unflatten(replaced.get(at, leaf) for at, leaf in enumerate(flat)))

        arrays = [flat[at] for at in places]
        closed, shapes = jax.make_jaxpr(of_arrays, return_shape=True)(*arrays)
        return jax.tree.unflatten(jax.tree.structure(shapes), _walk(closed, arrays, noise))

    return run


def _walk(program: Any, arguments: Sequence[Any], noise: Noise) -> list[Any]:
    jaxpr = getattr(program, "jaxpr", program)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*getattr(program, "consts", ()), *arguments], strict=True))

    def read(atom: Any) -> Any:
        return np.asarray(atom.val, atom.aval.dtype) if isinstance(atom, core.Literal) else values[atom]

    for equation in jaxpr.eqns:
        operands, inner = list(map(read, equation.invars)), list(core.jaxprs_in_params(equation.params))
        if equation.primitive.name in _CALLS:
            called = equation.params.get("jaxpr") or equation.params["call_jaxpr"]
            results = _walk(called, operands, noise)
        else:
            noise.is_complete &= not inner or equation.primitive.name in _KINDS
            results = _selected(equation, operands, leaves(_step(equation, operands, noise)), noise)
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _selected(equation: Any, operands: list[Any], results: list[Any], noise: Noise) -> list[Any]:
    """The results of a top-k or an argmax, with the indices that the noise chooses."""
    name, parameters = equation.primitive.name, equation.params
    if name not in ("top_k", "argmax", "argmin") or not results[-1].size:
        return results
    keys, axis = np.asarray(operands[0]), parameters.get("axis", -1) if name == "top_k" else parameters["axes"][0]
    if (others := noise.select(lambda: Selection.of(keys, results[-1], axis))) is None:
        return results
    indices = others.reshape(results[-1].shape).astype(results[-1].dtype)
    return [np.take_along_axis(keys, indices, axis), indices] if name == "top_k" else [indices]


def _step(equation: Any, arguments: list[Any], noise: Noise) -> Any:
    """The noise itself is computed in NumPy, where a new shape costs no compilation."""
    places = [at for at, atom in enumerate(equation.invars) if _rounds(atom)]

    def operation(*operands: Any) -> Any:
        replaced = {
            at: np.asarray(x, arguments[at].dtype) if type(x) is float else x
            for at, x in zip(places, operands, strict=True)
        }
        results = equation.primitive.bind(*(replaced.get(at, x) for at, x in enumerate(arguments)), **equation.params)
        return jax.tree.map(lambda each: np.asarray(each) if is_inexact(each.dtype) else each, results)

    def operand(at: int) -> Any:
        is_constant = isinstance(equation.invars[at], core.Literal) and arguments[at].dtype.kind != "c"
        return float(arguments[at]) if is_constant and not arguments[at].ndim else np.asarray(arguments[at])

    kind = _KINDS.get(equation.primitive.name, Kind.OPAQUE) if places else Kind.EXACT
    return noise.apply(np, kind, operation, list(map(operand, places)))


def _rounds(atom: Any) -> bool:
    dtype = getattr(atom.aval, "dtype", None)
    return isinstance(dtype, np.dtype) and is_inexact(dtype)
