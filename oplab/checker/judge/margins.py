"""Sums up the shares of their allowance that the errors of a passing result took. It decides nothing."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from oplab.checker.judge.allowance import least_allowance
from oplab.checker.judge.comparison import errors_of, widened
from oplab.checker.model.blocks import Band, Blocks
from oplab.checker.model.failure import unravel
from oplab.checker.model.margins import BLOCKS, Margin
from oplab.checker.model.precision import Arithmetic
from oplab.types import dtype_name

_RANGES = 24
_OCTAVES = 48
"""How far under the largest magnitude the ranges go. All that is smaller shares the first, with zero."""


@dataclass(frozen=True)
class Origin:
    """Where the elements of a result come from, which its judge may have only flat, or in part."""

    label: str
    shape: tuple[int, ...]
    places: np.ndarray | None = None
    """The flat index of each, unless it has them all."""


def telling(
    got: np.ndarray, want: np.ndarray, arithmetic: Arithmetic, origin: Origin, allowed: np.ndarray | None
) -> np.ndarray:
    """Flat indices: in each block the largest error, and the largest beside what is `allowed`; or all of a sample."""
    if origin.places is not None:
        return np.arange(got.size)
    blocks = Blocks.of(origin.shape, BLOCKS)
    got, want = got.reshape(blocks.matrix), want.reshape(blocks.matrix)
    allowed = None if allowed is None else allowed.reshape(blocks.matrix)

    def absolute(band: Band) -> np.ndarray:
        return errors_of(got[band], want[band])

    def relative(band: Band) -> np.ndarray:
        own = least_allowance(want[band], got.dtype, arithmetic) if allowed is None else allowed[band]
        return shares_of(absolute(band), own)

    return np.union1d(blocks.worst(absolute), blocks.worst(relative))


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def shares_of(errors: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    return np.nan_to_num(errors / allowed, nan=0)


def margin_of(origin: Origin, picks: np.ndarray, shares: np.ndarray, want: np.ndarray, dtype: np.dtype) -> Margin:
    """`shares` and `want` are those of the elements at `picks`."""
    picks, first = np.unique(picks, return_index=True)
    places = picks if origin.places is None else origin.places[picks]
    shares, blocks = shares[first], Blocks.of(origin.shape, BLOCKS)
    by_position = blocks.largest(places, shares).tolist()
    return Margin(
        label=origin.label,
        dtype=dtype_name(dtype),
        shape=list(origin.shape),
        is_cut=False,
        elements=picks.size,
        worst=_short(shares.max()),
        index=list(unravel(places[shares.argmax()], origin.shape)),
        block=list(blocks.size),
        by_position=[[_short(each) if each == each else None for each in row] for row in by_position],
        by_magnitude=_by_magnitude(abs(widened(want[first])), shares),
    )


def _short(share: float) -> float:
    return float(f"{share:.3g}")


def _by_magnitude(sizes: np.ndarray, shares: np.ndarray) -> list[tuple[float, float, int, float, float]]:
    """The ranges lie between powers of two, as a float's spacing changes there."""
    sizes, shares = sizes[np.isfinite(sizes)], shares[np.isfinite(sizes)]
    if not sizes.any():
        return []
    top, least = (int(np.frexp(each)[1]) for each in (sizes.max(), sizes[sizes > 0].min()))
    octaves = min(top - least + 1, _OCTAVES)
    width = -(-octaves // _RANGES)
    with np.errstate(over="ignore"):
        edges = np.ldexp(1.0, top - width * np.arange(-(-octaves // width), -1, -1))
    edges = np.append(0.0, edges) if sizes.min() < edges[0] else edges
    ranges = np.searchsorted(edges, sizes, "right") - 1
    groups = (shares[ranges == at] for at in range(edges.size - 1))
    return [
        (low, high, each.size, _short(np.median(each)) if each.size else 0.0, _short(each.max(initial=0)))
        for low, high, each in zip(edges[:-1].tolist(), edges[1:].tolist(), groups, strict=True)
    ]
