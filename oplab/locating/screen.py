"""A quick look at one call: is the layer any further from float64 than its reference is in the same dtype?

Measuring rounding by noise takes dozens of runs, which is too many for every layer. This takes three. It never fails a
layer: one that is further off is a suspect, for the checker to judge.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch

from oplab.checker.model.constants import COARSE_POWER, SCREEN_BY_ROW, SCREEN_ON_THE_WHOLE, SCREEN_SUM_ORDER
from oplab.locating.calls import Call, results_in, running

Tensors = list[torch.Tensor | None]


@dataclass(frozen=True)
class Screened:
    share: float
    """The largest error over its allowance. Above 1 the layer is a suspect."""
    resolution: float = math.nan
    """The relative error of an output that would have made it one."""
    has_backward: bool = False
    lost: float = 0.0
    """If the dtype leaves the reference too few digits of an output: the error that is taken for too much."""
    scale: float = 0.0
    """The usual size of that output."""


def screen(
    call: Call, layers: tuple[torch.nn.Module, ...], parameters: Mapping[str, tuple[torch.Tensor, ...]], order: int
) -> Screened:
    """`layers`, and each of the `parameters` to differentiate by, are the model's, the narrow twin's and the wide's."""
    upstream: list[torch.Tensor] = []
    wanted = [[each[at] for each in parameters.values()] for at in range(3)]
    try:
        (count, got), (_, narrow), (_, wide) = (
            _run(layers[at], call, wanted[at], upstream, order, is_wide=at == 2) for at in range(3)
        )
    except Exception:  # The checker says what that means.
        return Screened(math.inf)
    has_backward = len(got) > count
    if len(got) > min(len(narrow), len(wide)):
        return Screened(math.inf)
    share, resolution, lost, scale = 0.0, 0.0, 0.0, 0.0
    for at, (ours, theirs, right) in enumerate(zip(got, narrow, wide, strict=False)):
        if theirs is None or right is None or not right.numel():
            continue
        ours = torch.zeros_like(theirs) if ours is None else ours
        if ours.shape != right.shape or ours.dtype != theirs.dtype:
            return Screened(math.inf)
        is_same = torch.equal(ours, theirs)
        if not ours.is_floating_point():
            share = max(share, 0 if is_same else math.inf)
        elif at < count or not is_same:
            own, size, allowed = _compared(None if is_same else ours, theirs, right)
            share = max(share, own)
            if at < count and size:
                resolution, coarse = max(resolution, allowed / size), torch.finfo(ours.dtype).eps ** COARSE_POWER
                lost, scale = (lost, scale) if allowed <= coarse * size else (coarse, size)
    return Screened(math.inf if lost else share, resolution, has_backward, lost, scale)


def _run(
    layer: torch.nn.Module,
    call: Call,
    parameters: list[torch.Tensor],
    upstream: list[torch.Tensor],
    order: int,
    is_wide: bool,
) -> tuple[int, Tensors]:
    """The number of outputs; and those, then the gradients. The first run draws the `upstream` ones."""
    with running(layer, call, is_wide) as (sources, arguments, keywords):
        sources += [each.requires_grad_() for each in parameters]
        outputs = results_in(layer(*arguments, **keywords))
        if not upstream:
            upstream += [torch.randn_like(y) if y.requires_grad else y.new_zeros(()) for y in outputs]
        pairs = [
            (y, g.to(y.dtype)) for y, g in zip(outputs, upstream, strict=True) if y.requires_grad and g.shape == y.shape
        ]
        gradients: Tensors = []
        if order and pairs and sources:
            gradients += torch.autograd.grad([y for y, _ in pairs], sources, [g for _, g in pairs], allow_unused=True)
    return len(outputs), [*(y.detach() for y in outputs), *gradients]


def _compared(ours: torch.Tensor | None, theirs: torch.Tensor, right: torch.Tensor) -> tuple[float, float, float]:
    """The error's share, and the root mean squares of the values and of the allowance. `None` equals `theirs`."""
    info, right = torch.finfo(theirs.dtype), torch.atleast_1d(right.double())
    is_plain = bool(right.sum().isfinite())
    finite = right if is_plain else right.nan_to_num(0, 0, 0)

    def errors(values: torch.Tensor) -> torch.Tensor:
        error = (right - values).abs_()
        if not is_plain:
            error[(values == right) | (values.isnan() & right.isnan())] = 0
        return error.nan_to_num_(math.inf, math.inf)

    def typical(values: torch.Tensor) -> float:
        return float(torch.linalg.vector_norm(values)) / math.sqrt(values.numel())

    own, size = errors(theirs), typical(finite)
    # A quarter of a spacing is what rounding the result leaves, where the reference happened to be exact.
    allowed = SCREEN_ON_THE_WHOLE * max(typical(own), size * info.eps / 4, info.tiny * info.eps)
    allowed = max(allowed, SCREEN_SUM_ORDER * size * info.eps if info.bits >= 32 else 0)
    if ours is None:
        return 0.0, size, allowed
    error, by_row = errors(ours), SCREEN_BY_ROW * own.amax(-1, keepdim=True)
    shares = typical(error) / allowed, float((error / (by_row + info.eps * (finite.abs() + info.tiny))).max())
    return max(shares) if all(each == each for each in shares) and allowed < math.inf else math.inf, size, allowed
