"""Shows each ATen operation of a PyTorch reference to a `Noise`. Fused ones are decomposed first."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import array_api_compat.torch as xp
import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from oplab.checker.backends.noise import Kind, Noise
from oplab.checker.backends.pytorch import draws
from oplab.checker.backends.pytorch.modes import Mode
from oplab.checker.backends.pytorch.tensors import to_array
from oplab.checker.backends.selections import Selection
from oplab.checker.model.constants import RESIDENT
from oplab.nesting import leaves, with_leaves

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_KINDS = {
    name: kind
    for kind, names in {
        Kind.EXACT: """abs sign sgn copysign floor ceil round trunc frac maximum minimum fmax fmin max min amax amin
        aminmax cummax cummin clamp clamp_min clamp_max relu hardtanh threshold threshold_backward hardtanh_backward
        where masked_fill masked_scatter masked_select fill zero clone copy cat stack flip roll repeat tril triu
        constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d
        replication_pad3d im2col index _unsafe_index index_select gather take embedding scatter index_put index_copy
        index_fill put sort topk kthvalue median nanmedian mode _unique2 unique_dim unique_consecutive _unsafe_view
        select_backward slice_backward diagonal_backward select_scatter slice_scatter diagonal_scatter diag_embed
        as_strided_scatter max_pool2d_with_indices max_pool3d_with_indices adaptive_max_pool2d adaptive_max_pool3d
        nan_to_num heaviside nextafter eq ne lt le gt ge isnan isinf signbit argmax argmin any all nonzero
        searchsorted bucketize zeros ones full empty zeros_like ones_like full_like empty_like new_zeros new_ones
        new_full new_empty new_empty_strided empty_strided scalar_tensor eye resize set complex _conj_physical
        _local_scalar_dense lift_fresh_copy""",
        Kind.NEGATION: "neg",
        Kind.CAST: "_to_copy convert_element_type",
        Kind.SCALING: "mul sqrt",
        Kind.DIVISION: "div reciprocal",
        Kind.ADDITION: "add",
        Kind.SUBTRACTION: "sub rsub",
        Kind.FUNCTION: "exp expm1 log log1p tanh erf erfc rsqrt pow sigmoid",
        Kind.SUM: """sum cumsum trace scatter_add index_add _index_put_impl embedding_dense_backward col2im
        unfold_backward max_pool2d_with_indices_backward max_pool3d_with_indices_backward adaptive_max_pool2d_backward
        adaptive_max_pool3d_backward replication_pad1d_backward replication_pad2d_backward
        replication_pad3d_backward""",
        Kind.MATMUL: "mm bmm mv dot",
        Kind.CONVOLUTION: "convolution",
        Kind.PRODUCT: "prod cumprod",
    }.items()
    for name in names.split()
}


_SELECTIONS = (
    *(aten.topk.default, aten.sort.default, aten.sort.stable),
    *(aten.argmax.default, aten.argmin.default, aten.max.dim, aten.min.dim),
)


@contextlib.contextmanager
def noisy(noise: Noise) -> Iterator[None]:
    # Its fast path would show a whole transformer layer as one step.
    was_fast = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with sdpa_kernel(SDPBackend.MATH), _Steps(noise):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fast)


class _Steps(Mode):
    def __init__(self, noise: Noise) -> None:
        super().__init__()
        self.noise = noise

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__.removesuffix("_")
        if _leaves_pytorch(name, args):
            self.noise.is_complete = False
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in op.tags:
            with self if name == "native_dropout" else contextlib.nullcontext():
                made = draws.drawn(op, args, kwargs)
            return op(*args, **kwargs) if made is NotImplemented else made
        if op in _SELECTIONS and args[0].ndim and 0 < args[0].numel() <= RESIDENT:
            return self._select(op, args, kwargs)
        if _is_composite(op):  # Autograd takes these apart, but a decomposition runs below it.
            with self:
                return op._op_dk(_COMPOSITE, *args, **kwargs)
        if name in _WRITTEN_OUT and not op._schema.is_mutable:
            with self:
                if (result := _WRITTEN_OUT[name](*args, **kwargs)) is not NotImplemented:
                    return result
        if name == "convolution_backward":
            return self._convolution_backward(*args)
        kind = _kind(name, args, kwargs)
        if kind is None and op in _decompositions():
            with self, contextlib.suppress(NotImplementedError):
                if (result := _decompositions()[op](*args, **kwargs)) is not NotImplemented:
                    return result
        if kind is None:
            kind = Kind.FUNCTION if torch.Tag.pointwise in op.tags and len(op._schema.returns) == 1 else Kind.OPAQUE
        if not op._schema.is_mutable:
            return self._compute(kind, lambda *each: op(*each, **kwargs), args)
        if kind is Kind.EXACT or not op.overloadpacket.__name__.endswith("_") or not torch.is_tensor(args[0]):
            self.noise.is_complete &= kind is Kind.EXACT
            return op(*args, **kwargs)
        return args[0].copy_(self._compute(kind, lambda first, *rest: op(first.clone(), *rest, **kwargs), args))

    def _select(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        given = {each.name: each.default_value for each in op._schema.arguments}
        given |= dict(zip(given, args, strict=False)) | kwargs
        keys, axis, result = args[0], given["dim"], op(*args, **kwargs)
        indices = result if torch.is_tensor(result) else result[1]
        kind = {"is_stable": bool(given.get("stable")), "is_ordered": given.get("sorted", True)}
        others = indices.numel() and self.noise.select(
            lambda: Selection.of(to_array(keys), to_array(indices), axis, **kind), op in (aten.max.dim, aten.min.dim)
        )
        if not isinstance(others, np.ndarray):
            return result
        chosen = torch.tensor(np.ascontiguousarray(others), dtype=torch.int64, device=keys.device)
        if torch.is_tensor(result):
            return chosen.reshape(indices.shape)
        return keys.gather(axis, chosen).reshape(indices.shape), chosen.reshape(indices.shape)

    def _convolution_backward(self, grad: Any, x: Any, weight: Any, *geometry: Any) -> tuple[Any, ...]:
        """Each gradient is a sum of its own."""

        def part(at: int, *operands: Any) -> Any:
            return aten.convolution_backward(*operands, *geometry[:-1], [at == each for each in range(3)])[at]

        parts: tuple[tuple[Kind, Callable[..., Any], Any], ...] = (
            (Kind.CONVOLUTION, lambda g, w: part(0, g, x, w), (grad, weight)),
            (Kind.CONVOLUTION, lambda g, v: part(1, g, v, weight), (grad, x)),
            (Kind.SUM, lambda g: g.sum([0, *range(2, g.ndim)]), (grad,)),
        )
        return tuple(self._compute(*each) if wanted else None for each, wanted in zip(parts, geometry[-1], strict=True))

    def _compute(self, kind: Kind, call: Callable[..., Any], arguments: Any) -> Any:
        flat = leaves(list(arguments))
        has_floats = any(map(_rounds, flat))
        takes_whole = has_floats and kind.is_arithmetic
        places = [at for at, x in enumerate(flat) if _rounds(x) or (takes_whole and type(x) is int and at < 2)]

        def operation(*operands: Any) -> Any:
            replaced = dict(zip(places, operands, strict=True))
            return call(*with_leaves(list(arguments), (replaced.get(at, x) for at, x in enumerate(flat))))

        if not has_floats and not kind.may_make_floats:
            return call(*arguments)
        operands = [flat[at] if torch.is_tensor(flat[at]) else float(flat[at]) for at in places]
        return self.noise.apply(xp, kind, operation, operands)


def _rounds(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return value.is_floating_point() or value.is_complex()
    return isinstance(value, float)


def _leaves_pytorch(name: str, args: Any) -> bool:
    """A value goes to Python, or comes from NumPy, whose memory PyTorch cannot resize."""
    if name == "_local_scalar_dense":
        return _rounds(args[0])
    return name == "lift_fresh" and _rounds(args[0]) and not args[0].untyped_storage().resizable()


def _kind(name: str, args: Any, kwargs: dict[str, Any]) -> Kind | None:
    if name in ("index_put", "_index_put_impl"):
        return Kind.SUM if len(args) > 3 and args[3] else Kind.EXACT
    if kwargs.get("decimals"):
        return Kind.FUNCTION
    return Kind.OPAQUE if name == "scatter" and "reduce" in kwargs else _KINDS.get(name)


@cache
def _is_composite(op: Any) -> bool:
    has_kernel = partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    return has_kernel(_COMPOSITE) and not has_kernel(torch._C.DispatchKey.CPU)


@cache
def _decompositions() -> Any:
    from torch._decomp import decomposition_table

    # Elementwise arithmetic is left whole: its decompositions only promote types, slowly.
    return {
        op: function
        for op, function in decomposition_table.items()
        if isinstance(op, torch._ops.OpOverload)
        and not (getattr(function, "__module__", "") == "torch._refs" and torch.Tag.pointwise in op.tags)
        and not op._schema.is_mutable
        and not op.name().startswith(("prims::", "aten::fft", "aten::_fft"))
    }


# What PyTorch has no decomposition of, or one into primitives that hide the sums.


def _mean(x: Any, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Any:
    total = x.sum(dim, keepdim=keepdim, dtype=dtype)
    return total / (x.numel() // total.numel()) if total.numel() else total


def _variance_and_mean(x: Any, dim: Any = None, *, correction: Any = None, keepdim: bool = False) -> Any:
    mean = _mean(x, dim, True)
    squares = (x - mean).abs().square().sum(dim, keepdim=keepdim)
    count = x.numel() // max(mean.numel(), 1) - (1 if correction is None else correction)
    return squares / max(count, 0), mean.reshape(squares.shape)


def _convolution(x: Any, weight: Any, bias: Any, *geometry: Any) -> Any:
    if bias is None:
        return NotImplemented
    return aten.convolution(x, weight, None, *geometry) + bias.reshape(-1, *[1] * (x.ndim - 2))


def _divide(x: Any, y: Any, *, rounding_mode: str | None = None, **others: Any) -> Any:
    if rounding_mode is None or others or not (_rounds(x) or _rounds(y)):
        return NotImplemented
    return getattr(x / y, rounding_mode)()


_WRITTEN_OUT: dict[str, Callable[..., Any]] = {
    "div": _divide,
    "mean": _mean,
    "var_mean": _variance_and_mean,
    "var": lambda *args, **kwargs: _variance_and_mean(*args, **kwargs)[0],
    "convolution": _convolution,
}
