"""Caffe2's operators, each a composition of catalogue operators. Every file of this package is found by itself.

To add one, write a function in the file of its family, or in a new file:

    @row(inplace=[0], gradient=Wired("EluGradient", "O0 GO0", "GI0"))
    def Elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
        return ops.elu(x, alpha)

Inputs are the positional parameters; optional ones default to `None`, and `*rest` takes any number. They are traced
values, or arrays where they are constant, with exact dtypes and shapes. Annotate one `Fixed` if it gets no gradient.
`elements` reads one, such as a shape; the net is then translated again whenever that blob changes.

Arguments are keyword-only, and are checked against their annotation: `int`, `bool`, `float`, `str`, `bytes`, a
`Sequence` of one of them, any of these `| None`, or `Any`. Rows share optional ones as `**group: Unpack[Group]`.
Those that the row does not name are ignored. The facade supplies three: `output_count`; `overwritten`, the positions
of the inputs that are outputs too; and `random_seed`, a tensor that is new in every run.

Return one output or a sequence; the operator may name fewer. An array, such as a shape, becomes a constant. Refuse
with `Caffe2Error`, or leave it to the catalogue's shape rules; the operator's name is added to either.

`gradient` is one of these (see `oplab.caffe2.wiring`):

- `generic`, the default: autodiff through the row. It reads the inputs, so it cannot follow an in-place call.
- `Derived("FCGradient", "I0 I1 GO0", ...)`: the same, under Caffe2's name and wiring, if that reads every input.
- `Wired("ReluGradient", "O0 GO0", "GI0")`: an operator that is a row of its own. `pull_back` helps to write it.
- `stop`, for inputs that get no gradient; `None`, where asking for one is an error.
- A function `(op, output gradients) -> (operators, input gradients)`, which makes its operators with `gradient_op`.

Where a golden file holds gradient operators, any but the generic one must equal them.
"""

from __future__ import annotations

import functools
import importlib
import math
import pkgutil
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import numpy as np

from oplab import ops
from oplab.caffe2.errors import Caffe2Error
from oplab.caffe2.rows import ENTRIES, Entry, Fixed, GradientMaker, GradientSlice, Row, Tensor, lookup
from oplab.caffe2.wiring import Derived, DerivedEntry, Made, Wired, generic, gradient_op, pull_back, stop

__all__ = ["Caffe2Error", "Derived", "Fixed", "GradientSlice", "Made", "Tensor", "Wired", "as_matrix"]
__all__ += ["axis_in", "channel_axis", "elements", "entries", "find", "generic", "gradient_op", "integer", "integers"]
__all__ += ["pull_back", "require_alike", "reshaped", "root", "row", "stop", "to_ties", "vector"]

Function = TypeVar("Function", bound=Callable[..., Any])


def row(
    name: str | None = None, *, gradient: GradientMaker | None = generic, inplace: bool | Collection[int] = False
) -> Callable[[Function], Function]:
    """Adds an operator. `inplace` lists the inputs that output 0 may overwrite; with `True`, any may overwrite any."""

    def add(function: Function) -> Function:
        kind = name or function.__name__
        ENTRIES[kind] = Row(function, gradient, inplace)
        if isinstance(gradient, Derived):
            ENTRIES[gradient.kind] = DerivedEntry(kind, gradient)
        return function

    return add


@functools.cache
def entries() -> dict[str, Entry]:
    for family in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{family.name}")
    return ENTRIES


def find(kind: str) -> Entry:
    entries()
    return lookup(kind)


def reshaped(x: Tensor, shape: Collection[int]) -> Tensor:
    """`ops.reshape`, which copies, only where the shape is another."""
    return x if x.shape == tuple(shape) else ops.reshape(x, tuple(shape))


def vector(x: Tensor) -> Tensor:
    return reshaped(x, [x.size])


def axis_in(x: Tensor, axis: int, name: str = "axis") -> int:
    """`axis`, counted from the front."""
    if not -x.ndim <= axis < x.ndim:
        raise Caffe2Error(f"{name} is {axis}, but the shape is {list(x.shape)}; name one of its axes")
    return axis % x.ndim


def as_matrix(x: Tensor, axis: int) -> Tensor:
    """Caffe2's usual view of a tensor: the axes before `axis` are the rows, and the rest the columns."""
    axis = axis_in(x, axis)
    return reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def channel_axis(x: Tensor, order: str) -> int:
    if order not in ("NCHW", "NHWC") or x.ndim < 2:
        raise Caffe2Error(f"x has shape {list(x.shape)} in the order {order!r}; pass channels, in 'NCHW' or 'NHWC'")
    return 1 if order == "NCHW" else x.ndim - 1


def require_alike(*tensors: Tensor) -> None:
    if len({(x.dtype, x.shape) for x in tensors}) > 1:
        types = " and ".join(dict.fromkeys(f"{x.dtype}{list(x.shape)}" for x in tensors))
        raise Caffe2Error(f"the inputs are {types}; give them one dtype and shape")


def elements(x: Tensor) -> np.ndarray:
    return x if isinstance(x, np.ndarray) else x.recorder.data_of(x)


def integers(name: str, x: Tensor) -> list[int]:
    """The elements of a vector of integers, or of one alone."""
    if x.ndim > 1 or x.dtype.kind not in "iu":
        raise Caffe2Error(f"{name} is {x.dtype}{list(x.shape)}; pass a vector of integers")
    return elements(x).ravel().tolist()


def root(total: Tensor, p: float = 2) -> Tensor:
    """The last step of a norm, which has no slope at 0: the gradient there is 0."""
    is_zero = ops.equal(total, 0)
    safe = ops.where(is_zero, 1, total)
    return ops.where(is_zero, 0, ops.sqrt(safe) if p == 2 else ops.power(safe, 1 / p))


def to_ties(x: Tensor, extreme: Tensor, grad: Tensor) -> Tensor:
    """Caffe2's gradient of a maximum: each tied element gets all of it, where the catalogue shares it out."""
    return ops.where(ops.equal(x, extreme), grad, 0)


def integer(name: str, x: Tensor) -> int:
    if x.size != 1:
        raise Caffe2Error(f"{name} has the shape {list(x.shape)}; pass one integer")
    return integers(name, x)[0]
