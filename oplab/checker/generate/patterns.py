"""Fills arrays. Each pattern is a kind of input on which kernels are known to go wrong."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import ml_dtypes
import numpy as np
from numpy.random import Generator

from oplab.checker.model.constants import HEADROOM
from oplab.checker.model.domain import ORDINARY, Role
from oplab.checker.model.precision import Precision
from oplab.inputs.arrays import DEFAULT_BOUND
from oplab.types import FLOAT8_DTYPES, is_inexact

Shape = tuple[int, ...]
_ROUND_NUMBERS = (0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10, 16, 20, 100, 127, 128, 255, 256)


class _Filler:
    def __init__(self, rng: Generator, shape: Shape, low: float, high: float, least: float) -> None:
        self.rng, self.shape, self.low, self.high = rng, shape, low, high
        self.most = max(abs(low), abs(high), 1e-300)
        self.least = min(least, self.most * 1e-3)

    def normal(self) -> np.ndarray:
        return self.rng.standard_normal(self.shape)

    def signs(self, shape: Shape | None = None) -> np.ndarray:
        return self.rng.integers(0, 2, self.shape if shape is None else shape) * 2.0 - 1

    def magnitudes(self, least: float, shape: Shape = ()) -> np.ndarray:
        return np.exp(self.rng.uniform(math.log(min(least, self.most)), math.log(self.most), shape))

    def uniform(self) -> np.ndarray:
        share = self.rng.random(self.shape)
        return self.low * (1 - share) + self.high * share

    def offset(self) -> np.ndarray:
        centre = self.signs(()) * self.magnitudes(self.most / 30) * 0.9
        return centre + self.normal() * abs(centre) * 10 ** self.rng.uniform(-5, -2)

    def ends(self) -> np.ndarray:
        return self.rng.choice([self.low, self.high, self.low, self.high, -0.0, self.least, -self.least], self.shape)

    def ramp(self) -> np.ndarray:
        return np.sort(self.normal() * self.magnitudes(1), axis=None).reshape(self.shape)


FLOAT_PATTERNS: dict[str, tuple[int, Callable[[_Filler], np.ndarray]]] = {
    "small integers": (5, lambda f: f.rng.integers(-2, 3, f.shape) * 1.0),
    "normal": (6, _Filler.normal),
    "round numbers": (2, lambda f: f.signs() * f.rng.choice(_ROUND_NUMBERS[: f.rng.choice([6, 13, 19])], f.shape) + 0),
    "constant": (1, lambda f: np.full(f.shape, f.signs(()) * f.magnitudes(0.1))),
    "one sign": (2, lambda f: f.signs(()) * abs(f.normal()) * f.rng.choice([1, 10, f.most / 4])),
    "mostly zero": (1, lambda f: np.where(f.rng.random(f.shape) < 0.7, 0, f.normal())),
    "ascending": (1, _Filler.ramp),
    "descending": (1, lambda f: -f.ramp()),
    "scaled up": (3, lambda f: f.normal() * f.magnitudes(2) / 2),
    "scaled down": (2, lambda f: f.normal() * f.least ** f.rng.uniform(0.1, 0.9)),
    "large offset": (3, _Filler.offset),
    "uniform": (2, _Filler.uniform),
    "mixed magnitudes": (2, lambda f: f.signs() * f.magnitudes(f.least, f.shape)),
    "range ends": (1, _Filler.ends),
}
WIDE_PATTERNS = ("huge", "tiny")
PATTERN_WEIGHTS = {name: weight for name, (weight, _) in FLOAT_PATTERNS.items()}
UPSTREAM_PATTERNS = {
    "never small": 4,
    "normal": 6,
    "ones": 1,
    "small integers": 1,
    "one sign": 2,
    "scaled": 2,
    "one-hot": 1,
}


@cache
def inner_bounds(dtype: np.dtype, low: float, high: float) -> tuple[float, float]:
    """The lowest and highest value of `dtype` in the range."""
    if not is_inexact(dtype):
        return max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)
    largest, dtype = Precision.of(dtype).largest, np.empty(0, dtype).real.dtype
    least = float(ml_dtypes.finfo(dtype).min)
    ends = np.array([min(max(low, least), largest), max(min(high, largest), least)]).astype(dtype)
    inward = np.nextafter(ends, np.array([largest, least], dtype))
    return float(ends[0] if float(ends[0]) >= low else inward[0]), float(
        ends[1] if float(ends[1]) <= high else inward[1]
    )


def _into_range(values: np.ndarray, filler: _Filler) -> np.ndarray:
    outside = (values < filler.low) | (values > filler.high)
    if outside.any():
        mirrored = (-values >= filler.low) & (-values <= filler.high)
        values = np.where(outside, np.where(mirrored, -values, filler.uniform()), values)
    return np.clip(values, filler.low, filler.high)


def fill(rng: Generator, pattern: str, shape: Shape, dtype: np.dtype, role: Role) -> np.ndarray:
    """Finite values within the role's range."""
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < rng.choice([0.5, 0.5, 0.1, 0.9, 0, 1]))
    if dtype.kind == "S":
        return _strings(rng, shape, dtype)
    if dtype.kind == "c":
        real, imaginary = (fill(rng, pattern, shape, np.empty(0, dtype).real.dtype, role) for _ in range(2))
        return np.asarray(real + 1j * imaginary, dtype)
    low, high = inner_bounds(dtype, role.low, role.high)
    filler = _Filler(
        rng, shape, float(low), float(high), 1e-2 if dtype == np.float16 or dtype in FLOAT8_DTYPES else 1e-6
    )
    values = np.asarray(FLOAT_PATTERNS[pattern][1](filler))
    if is_inexact(dtype):
        return np.asarray(_into_range(values, filler), dtype)
    if pattern in ("normal", "scaled down", "uniform"):
        return np.asarray(rng.integers(int(low), int(high), shape, dtype, endpoint=True))
    # Floats cannot hold the ends of a 64-bit range, so stop just short of them.
    rounded = np.clip(np.rint(_into_range(values, filler)), -(2.0**63), np.nextafter(2.0**63, 0))
    return np.asarray(np.clip(rounded.astype(dtype), int(low), int(high)))


def fill_wide(rng: Generator, pattern: str, reach: float, shape: Shape, dtype: np.dtype, role: Role) -> np.ndarray:
    """Values of one order of magnitude. `reach` says how far it lies towards the end of the dtype's range."""
    if dtype.kind == "c":
        real, imaginary = (fill_wide(rng, pattern, reach, shape, np.empty(0, dtype).real.dtype, role) for _ in range(2))
        return np.asarray(real + 1j * imaginary, dtype)
    precision = Precision.of(dtype)
    most = precision.largest / HEADROOM
    # Where hardware flushes subnormal numbers, the last digits of a value must stay clear of them.
    least = 10 * precision.underflow / precision.epsilon
    near, far = (min(DEFAULT_BOUND, most) / 10, most) if pattern == "huge" else (max(least, 1e-2), least)
    low, high = inner_bounds(dtype, role.low, role.high)
    filler = _Filler(rng, shape, min(max(low, -most), high), max(min(high, most), low), 0)
    values = filler.signs() * rng.uniform(0.1, 1, shape) * near ** (1 - reach) * far**reach
    return np.asarray(_into_range(np.asarray(values), filler), dtype)


def ordinary(rng: Generator, shape: Shape, role: Role) -> np.ndarray:
    """Float64 values that are neither large nor small, or as near to that as the range allows."""
    low, high = role.reach
    values = np.asarray(rng.uniform(*ORDINARY, shape))
    np.negative(values, out=values, where=rng.random(shape, np.float32) < 0.5)
    if low <= -ORDINARY[1] and high >= ORDINARY[1]:
        return values
    nearest = min(max(0.0, low), high)
    width = max(ORDINARY[1], abs(nearest))
    return np.asarray(
        _into_range(values, _Filler(rng, shape, max(low, nearest - width), min(high, nearest + width), 0))
    )


def _strings(rng: Generator, shape: Shape, dtype: np.dtype) -> np.ndarray:
    count, width = math.prod(shape), dtype.itemsize
    alphabet = np.frombuffer(b"ab" if rng.random() < 0.5 else b"abcXYZ 0\0\xff", np.uint8)
    letters = rng.choice(alphabet, (count, width))
    letters[np.arange(width) >= rng.integers(0, width + 1, (count, 1))] = 0
    return letters.view(dtype).reshape(shape)


def add_nonfinite(rng: Generator, values: np.ndarray) -> np.ndarray:
    """`values` with inf or NaN: scattered, or in a run at the start, the end or the whole of some rows."""
    if not values.size:
        return values
    specials = [[-np.inf], [-np.inf], [np.nan], [np.inf], [-np.inf, np.inf, np.nan]][rng.integers(5)]
    rows = values.reshape(-1, values.shape[-1] if values.ndim else 1).copy()
    count, width = rows.shape
    columns = np.arange(width)[:: rng.choice([1, 1, -1])]
    where = [
        columns < rng.integers(1, max(width, 2), (count, 1)),
        columns < max(width - 1, 1),
        np.broadcast_to(rng.random((count, 1)) < 0.5, rows.shape),
        rng.random(rows.shape) < 0.3,
        np.arange(rows.size).reshape(rows.shape) == rng.integers(rows.size),
    ][rng.integers(5)]
    return np.where(where, rng.choice(specials, rows.shape).astype(values.dtype), rows).reshape(values.shape)


def fill_indices(rng: Generator, shape: Shape, below: int, order: str) -> np.ndarray:
    count = math.prod(shape)
    if not count:
        return np.zeros(shape, np.int64)
    if order == "distinct":
        return rng.choice(below, shape, replace=False)
    values = [
        rng.integers(0, below, count),
        rng.integers(0, below, count),
        rng.choice(rng.integers(0, below, 2), count),
        rng.choice([0, below - 1], count),
        (below - 1 - np.arange(count)) % below,
    ][rng.integers(5)]
    return (np.sort(values) if order == "sorted" else values).reshape(shape)


def fill_lengths(rng: Generator, shape: Shape, total: int, least: int) -> np.ndarray:
    count = math.prod(shape)
    if not count:
        return np.zeros(shape, np.int64)
    shares = rng.dirichlet(np.full(count, rng.choice([0.1, 1, 100])))
    return (least + rng.multinomial(total - least * count, shares)).reshape(shape)


def fill_upstream(rng: Generator, pattern: str, shape: Shape, dtype: np.dtype) -> np.ndarray:
    if dtype.kind == "c":
        real, imaginary = (fill_upstream(rng, pattern, shape, np.dtype(np.float64)) for _ in range(2))
        return np.asarray(real + 1j * imaginary * (pattern != "ones"), dtype)
    values = np.asarray(rng.standard_normal(shape))
    if pattern == "never small":
        values = np.asarray(values / 2 + np.copysign(0.5, values))
    elif pattern == "ones":
        values[...] = 1
    elif pattern == "small integers":
        values = np.rint(values * 1.5) + 0
    elif pattern == "one sign":
        values = abs(values) * rng.choice([1, 1, -1])
    elif pattern == "scaled":
        values *= 10 ** rng.uniform(-1, 1) if dtype.itemsize <= 2 else 10 ** rng.uniform(-3, 3)
    elif pattern == "one-hot" and values.size:
        values = np.arange(values.size).reshape(shape) == rng.integers(values.size)
    return np.asarray(values, dtype)
