"""Monte Carlo arithmetic: one run of a float64 reference, rounded as coarsely as a kernel, but at random.

A backend sorts each operation into a `Kind`. What that kind does to a result is decided here, for all of them.
"""

from __future__ import annotations

import contextlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from oplab.checker.backends.rounding import Rounding, count_of
from oplab.checker.backends.selections import Selection, Selections
from oplab.checker.model.constants import AMPLIFICATION, FEW_TERMS, FUNCTION_ULPS
from oplab.checker.model.precision import FLOAT64, Arithmetic, Precision
from oplab.nesting import leaves, map_leaves, with_leaves

Operation = Callable[..., Any]
"""A function of the operands that round, with its other arguments filled in. It may be called several times."""


class Kind(Enum):
    EXACT = auto()
    """Moves, comparisons, selections and rounding to whole numbers."""
    NEGATION = auto()
    CAST = auto()
    SCALING = auto()
    """Multiplication and roots, which are correctly rounded and never cancel."""
    DIVISION = auto()
    ADDITION = auto()
    SUBTRACTION = auto()
    FUNCTION = auto()
    """Any other function of single elements."""
    SUM = auto()
    """Adds up elements of its operands."""
    MATMUL = auto()
    """Adds up products of an element from each operand."""
    CONVOLUTION = auto()
    PRODUCT = auto()
    """Multiplies elements of its operand."""
    OPAQUE = auto()

    @property
    def is_arithmetic(self) -> bool:
        """Whether a whole number among its operands counts as a float."""
        return self in (Kind.SCALING, Kind.DIVISION, Kind.ADDITION, Kind.SUBTRACTION)

    @property
    def may_make_floats(self) -> bool:
        """Of operands that are all integers."""
        return self in (Kind.SCALING, Kind.DIVISION, Kind.FUNCTION)


class Noise(Rounding):
    def __init__(self, arithmetic: Arithmetic, rng: np.random.Generator, largest: float | None = None) -> None:
        super().__init__(arithmetic, rng, largest)
        self.saves_values = False
        """Whether a backward will use these values, which it may work out again from rounded ones."""
        self.is_complete = True
        """False once a part of the reference has run unseen."""
        self.steps = 0
        self.exact_steps = 0
        """How many of the first steps have no noise. Real ones may be exact too, and leave what follows sensitive."""
        self.removed: list[Any] | None = None
        """For a derivative: each array that it subtracted, negated or divided by."""
        self.removed_before: list[Any] = []
        """Those of another run."""
        self.rounds_upstream = False
        self._rounds_constants = rng.random() < 0.5
        self.selections = Selections()

    @classmethod
    def none(cls) -> Noise:
        """For a run that only has its selections recorded or steered."""
        noise = cls(Arithmetic(), np.random.default_rng(0))
        noise.exact_steps, noise._rounds_constants = sys.maxsize, False
        return noise

    def select(self, selection: Callable[[], Selection], is_about_values: bool = False) -> np.ndarray | None:
        """The indices to use in place of those that a top-k, sort or argmax gave, if any."""
        breaks_ties = not (is_about_values or self.saves_values or self.exact_steps == sys.maxsize)
        return self.selections.next(selection, self.rng if breaks_ties else None)

    def apply(self, xp: Any, kind: Kind, operation: Operation, operands: Sequence[Any]) -> Any:
        self.xp = xp
        operands = [self._constant(each) if type(each) is float else each for each in operands]
        if kind is Kind.EXACT or not all(map(count_of, operands)):
            return operation(*operands)
        self.steps += 1
        if kind in (Kind.NEGATION, Kind.SUBTRACTION, Kind.DIVISION) and operands:
            operands[-1] = self._from_either_run(operands[-1])
        if self.steps <= self.exact_steps or kind is Kind.NEGATION:
            return operation(*operands)
        if kind is not Kind.CAST and any(map(self._is_complex, operands)):
            kind = Kind.OPAQUE  # an error in either part is in proportion to both
        return _RULES[kind](self, operation, operands)

    def _constant(self, number: float) -> float:
        """A kernel may hold a constant in its own dtype, which moves all elements alike, by a known amount."""
        if not self._rounds_constants or not math.isfinite(number):
            return number
        precision = self.arithmetic.steps if self.rng.random() < 0.5 else self.arithmetic.sums
        fraction, exponent = math.frexp(number)
        spacing = precision.epsilon / 2
        return math.ldexp(round(fraction / spacing) * spacing, exponent) if exponent < 1024 else number

    def _from_either_run(self, operand: Any) -> Any:
        """Through `x - max(x)` or `e / sum(e)` the chain rule takes its own noise out again. A backward that computes
        one side afresh, and has the other saved, does not."""
        if self.removed is None or type(operand) is float:
            return operand
        other = self.removed_before[len(self.removed) :][:1]
        self.removed.append(self.xp.asarray(operand, copy=True))
        is_alike = other and other[0].shape == operand.shape and other[0].dtype == operand.dtype
        return other[0] if is_alike and self.rng.random() < 0.5 else operand

    # One rule for each kind

    def _cast(self, operation: Operation, operands: list[Any]) -> Any:
        """To 8 bits or to integers it is a quantiser, which is exact."""
        result = operation(*operands)
        if not self._rounds(result) or (own := self._precision(result)).is_storage_only or own == FLOAT64:
            return result
        return self._stored(result, 0) if own.epsilon > self._precision(operands[0]).epsilon else result

    def _scaling(self, operation: Operation, operands: list[Any]) -> Any:
        is_exact = any(type(each) is float and abs(math.frexp(each)[0]) == 0.5 for each in operands)
        result = self._past_float64(operation(*operands), operands)
        return self._stored(result, 0 if is_exact else self.arithmetic.steps.epsilon)

    def _addition(self, operation: Operation, operands: list[Any]) -> Any:
        """A kernel may scale the operands first. They share a grid, so that equal ones still cancel."""
        stretch = self._stretch()
        moved = [self._rounded(each, self._operand_epsilon, stretch) for each in operands]
        return self._stored(operation(*moved), self.arithmetic.steps.epsilon)

    def _function(self, operation: Operation, operands: list[Any]) -> Any:
        """Reducing the argument rounds it, though never over a pole or out of the domain."""
        xp, exact = self.xp, operation(*operands)
        if not self._rounds(exact):
            return exact
        epsilon, stretch = self._operand_epsilon, self._stretch()
        result = operation(*(x if type(x) is float else self._rounded(x, epsilon, stretch) for x in operands))
        if not self._is_finite(result - exact):
            is_pole = xp.isinf(exact) & ~xp.isinf(result)
            result = xp.where(xp.isfinite(result - exact), result, exact)
            result = xp.where(is_pole, exact, self._past_float64(result, operands))
        else:
            result = self._past_float64(result, operands)
        error = FUNCTION_ULPS * self.arithmetic.sums.epsilon
        # An approximation is off alike for arguments that are close.
        return self._stored(result * self._common_factor(error), max(error, self.arithmetic.steps.epsilon))

    def _sum(self, operation: Operation, operands: list[Any], cut: Precision | None = None) -> Any:
        """In any order. With `cut` the operands are multiplied, after they are cut to that precision."""
        xp, epsilon = self.xp, self.arithmetic.sums.epsilon
        if cut and cut != FLOAT64:  # hardware may truncate, which is biased
            operands = [self._rounded(x, cut.epsilon, self._stretch()) for x in operands]
            operands[0] = operands[0] * self._common_factor(cut.epsilon)
        result = operation(*operands)
        if not self._rounds(result) or not count_of(result):
            return result
        dtype = result.dtype
        arrays = [xp.asarray(x, dtype=dtype) if type(x) is float else x for x in operands]
        arrays = [xp.where(xp.isfinite(x), x, 0.0) for x in arrays] if not self._is_finite(result) else arrays
        # Scaled, so that the squares stay in range.
        peaks = [float(abs(x).max()) or 1.0 for x in arrays]
        peaks = peaks if cut else [max(peaks)] * len(peaks)
        scale = math.prod(peaks) if cut else peaks[0]
        units = [x / peak for x, peak in zip(arrays, peaks, strict=True)]

        squares = abs(operation(*(x * x for x in units)))
        # Sorted terms take the running sum far from its end.
        flipped = 1 if cut else len(units)
        halves = operation(*map(self._half_negated, units[:flipped]), *units[flipped:]) / 2
        size = xp.sqrt(squares + halves * halves + xp.where(xp.isfinite(result), result / scale, 0.0) ** 2)
        errors = operation(*self._term_errors(units, epsilon * float(size.max()), bool(cut)))
        if not cut and self.arithmetic.steps != self.arithmetic.sums:
            # A few terms may be added as they are written, each step rounded. So are overlapping windows.
            counts = operation(*(xp.astype(x != 0, x.dtype) for x in units))
            epsilon = xp.where((counts > 2) & (counts <= FEW_TERMS), self.arithmetic.steps.epsilon / 2, epsilon)
        result = result + (errors * size * epsilon * (AMPLIFICATION / 2 * scale if scale < math.inf else 0))
        if scale * count_of(units[0]) > self.largest:
            # A product, or a running sum in some order, may overflow where the total does not.
            at_risk = operation(*map(abs, arrays)) > self.largest
            result = xp.where(at_risk, math.nan, result)
        if (
            cut
            and scale * self._least(squares) < self.arithmetic.sums.tiny / self.arithmetic.sums.epsilon
            and self.rng.random() < 0.5
        ):
            result = result + errors * (AMPLIFICATION * self.arithmetic.sums.underflow)
        return self._stored(xp.astype(result, dtype), self.arithmetic.steps.epsilon)

    def _term_errors(self, units: list[Any], ulp: float, multiplies: bool) -> list[Any]:
        """Stand-ins for the operands, whose sum behaves as that of the rounding errors does, in half ulps.

        Each is a wave of its value, with the ulp of the running sum for a period. So the errors of unequal terms add
        up to the root of their count, and those of equal or negligible terms to the count itself.
        """
        xp, waves = self.xp, []
        for x in units:
            others = math.prod(self._rms(y) for y in units if y is not x) if multiplies else 1.0
            period = max(ulp / (others or 1.0), 1e-300) * self._stretch()
            turns = x / period + self.rng.random()
            wave = xp.cos(xp.astype(turns - xp.floor(turns), xp.float32) * (2 * math.pi))
            waves.append(xp.astype(xp.where(x == 0, 0.0, wave), x.dtype) * (1.0 if multiplies else 0.7))
        return waves

    def _product(self, operation: Operation, operands: list[Any]) -> Any:
        """In any order, so the large factors may come first, or the small ones."""
        xp, (x,) = self.xp, operands
        result = operation(self._rounded(x, self.arithmetic.sums.epsilon, self._stretch()))
        size = abs(x)
        most = operation(xp.where((size > 1) & xp.isfinite(size), size, 1.0))
        least = operation(xp.where((size < 1) & (size > 0), size, 1.0))
        at_risk = (most > self.largest) | ((least < self.arithmetic.sums.tiny) & (most > 1))
        return self._stored(xp.where(at_risk, math.nan, result), self.arithmetic.steps.epsilon)

    def _opaque(self, operation: Operation, operands: list[Any]) -> Any:
        """Moves the operands, and adds the operation's own error in single precision."""
        move = self.mover(self._operand_epsilon, self.rng.random() < 0.5)
        moved = [x if type(x) is float else move(x) for x in operands]
        results = operation(*moved)
        if not any(map(self._rounds, leaves(results))):
            return operation(*operands)
        if self.arithmetic.sums != FLOAT64:
            results = self._with_own_error(results, operation, moved)
        epsilon = max(FUNCTION_ULPS * self.arithmetic.sums.epsilon, self.arithmetic.steps.epsilon)
        return map_leaves(lambda each: self._stored(each, epsilon), results)

    def _with_own_error(self, results: Any, operation: Operation, operands: list[Any]) -> Any:
        xp = self.xp
        narrow = [
            x if type(x) is float else xp.astype(x, xp.complex64 if self._is_complex(x) else xp.float32)
            for x in operands
        ]
        try:
            pairs = list(zip(leaves(results), leaves(operation(*narrow)), strict=True))
        except Exception:  # It takes float64 alone.
            return results
        return with_leaves(
            results,
            (
                wide + xp.where(own == wide, 0.0, own - wide) * AMPLIFICATION
                if self._rounds(wide) and own.shape == wide.shape
                else wide
                for wide, own in pairs
            ),
        )

    @property
    def _operand_epsilon(self) -> float:
        return (self.arithmetic.steps if self.saves_values else self.arithmetic.sums).epsilon

    # Parts of the rule for sums

    def _rms(self, x: Any) -> float:
        return math.sqrt(float((x * x).sum()) / count_of(x))

    def _least(self, squares: Any) -> float:
        return math.sqrt(float(squares.min()))

    def _half_negated(self, x: Any) -> Any:
        """Along one axis, taken at random, as the operation does not say which it adds over."""
        axes = [axis for axis, size in enumerate(x.shape) if size > 1]
        if not axes:
            return x
        axis = axes[self.rng.integers(len(axes))]
        first_half = self.xp.arange(x.shape[axis], device=x.device) < x.shape[axis] // 2
        return self.xp.where(self.xp.reshape(first_half, (-1, *[1] * (x.ndim - axis - 1))), x, -x)


@contextlib.contextmanager
def saving_values(noise: Noise | None) -> Iterator[None]:
    """Around a forward whose backward follows."""
    if noise:
        noise.saves_values = True
    yield
    if noise:
        noise.saves_values = False


_RULES: dict[Kind, Callable[[Noise, Operation, list[Any]], Any]] = {
    Kind.CAST: Noise._cast,
    Kind.SCALING: Noise._scaling,
    Kind.DIVISION: Noise._scaling,
    Kind.ADDITION: Noise._addition,
    Kind.SUBTRACTION: Noise._addition,
    Kind.FUNCTION: Noise._function,
    Kind.SUM: Noise._sum,
    Kind.MATMUL: lambda noise, operation, operands: noise._sum(operation, operands, noise.arithmetic.matmul),
    Kind.CONVOLUTION: lambda noise, operation, operands: noise._sum(operation, operands, noise.arithmetic.convolution),
    Kind.PRODUCT: Noise._product,
    Kind.OPAQUE: Noise._opaque,
}
