"""The user's reference as the judges' oracle: for the outputs, and for their derivative."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oplab.checker.backends.adapter import Adapter
from oplab.checker.backends.noise import Noise
from oplab.checker.backends.numpy.backend import NUMPY
from oplab.checker.backends.results import Mutated
from oplab.checker.execute.watch import Stage, Watch
from oplab.checker.judge.comparison import widened
from oplab.checker.judge.oracle import Arrays, Oracle, Shares, Widening
from oplab.checker.model.case import Case
from oplab.checker.model.constants import INFINITESIMAL, ROUND_NUMBERS
from oplab.checker.model.example import Example, with_arrays
from oplab.checker.model.failure import NoDerivative
from oplab.checker.model.precision import FLOAT64, Precision
from oplab.nesting import leaves
from oplab.operators.kernel import Hook
from oplab.types import is_inexact, unmasked, widest


def unchanged(dtype: np.dtype) -> np.dtype:
    return dtype


def handed_over(example: Example, arrays: Arrays, widening: Widening = unchanged) -> tuple[Any, ...]:
    """The example's arguments with these arrays, which the callee may overwrite."""
    placed = [
        role.plain(np.array(array, widening(own.dtype), order="C", copy=_is_shared(array, own) or None))
        for array, own, role in zip(arrays, example.arrays, example.roles, strict=True)
    ]
    return with_arrays(example.inputs, placed)


def _is_shared(array: np.ndarray, own: np.ndarray) -> bool:
    """A view may also start off the alignment that some frameworks need."""
    return array is own or array.base is not None


class Reference:
    """It gets float64 copies, unless it turns out to refuse them."""

    def __init__(self, hook: Hook, watch: Watch, stage: Stage, case: Case) -> None:
        self.hook, self.watch, self.stage = hook, watch, stage
        self.is_fused, self.free_ties = case.is_fused, case.free_ties
        self.backend = hook.function.backend if isinstance(hook.function, Adapter) else NUMPY
        self.mutated = Mutated({at: case.argument_names[at] for at in case.mutates}) if case.mutates else None
        """`None` once it has turned out to return the new values, in place of writing them."""
        self.takes_float64: bool | None = None
        self.narrowest: str | None = None
        """The precision that it computed in, if that was ever less than float64."""

    @property
    def widening(self) -> Widening:
        return unchanged if self.takes_float64 is False else widest

    def outputs(self, *inputs: Any, **attrs: Any) -> list[Any]:
        """On its backend's own arrays."""
        function = self.hook.function
        own = {name: attrs[name] for name in self.hook.attributes}
        if isinstance(function, Adapter):
            return (function.changed(mutated=self.mutated) if self.mutated else function).outputs(*inputs, **own)
        returned = leaves(function(*inputs, **own))
        return self.mutated.results(returned, inputs, NUMPY) if self.mutated else returned

    def prepared(self, noise: Noise | None, chosen: Mapping[int, Any] | None = None) -> Noise | None:
        if chosen:
            noise = noise or Noise.none()
            noise.selections.chosen = chosen
        if noise:
            noise.selections.free_ties = self.free_ties
        return noise

    def _call(self, example: Example, arrays: Arrays, noise: Noise | None, widening: Widening) -> list[np.ndarray]:
        inputs, noise = handed_over(example, arrays, widening), self.prepared(noise)
        outputs = self.watch.call(
            self.stage, example.size, self.backend.call, self.outputs, inputs, example.attrs, noise
        )
        return list(map(np.asarray, unmasked(outputs)))

    def at(self, example: Example) -> Oracle:
        """Raises whatever the reference raises, for an example outside its domain."""
        usual = self.widening
        try:
            value = self._call(example, example.arrays, None, usual)
        except Exception:
            if self.takes_float64 is not None:
                raise
            value = self._call(example, example.arrays, None, usual := unchanged)
        if any(array.dtype != widest(array.dtype) for array in example.arrays):
            self.takes_float64 = usual is widest
        # A result of 8 bits is a quantiser's, and says nothing of the steps before it.
        computed = [each for each in (*value, *(() if usual is widest else example.arrays)) if each.itemsize > 1]
        if (precision := Precision.coarsest(computed)) != FLOAT64 and example.float_positions:
            self.narrowest = precision.name

        def function(arrays: Arrays, noise: Noise | None = None, widening: Widening | None = None) -> list[np.ndarray]:
            return self._call(example, arrays, noise, widening or usual)

        return Oracle(example, function, value, precision, is_fused=self.is_fused)

    def derivative(self, forward: Oracle, positions: Sequence[int]) -> Oracle | None:
        """The gradients of the arrays at `positions`; `None` if it has none for one of them."""
        example = forward.example
        places = [at for at, leaf in enumerate(leaves(example.inputs)) if isinstance(leaf, np.ndarray)]
        wanted = [places[position] for position in positions]
        pairs = [(g, y) for g, y in zip(example.upstream or (), forward.value, strict=True) if g is not None]

        def gradients(
            arrays: Arrays, upstream: Arrays, noise: Noise | None, widening: Widening | None
        ) -> list[np.ndarray]:
            inputs = handed_over(example, arrays, widening or self.widening)
            cast = [
                np.array(g, widening(own.dtype) if widening else y.dtype, order="C")
                for g, (own, y) in zip(upstream, pairs, strict=True)
            ]
            arguments = (
                partial(self.outputs, **example.attrs),
                inputs,
                wanted,
                cast,
                self.prepared(noise, forward.chosen),
            )
            found = self.watch.call(self.stage, example.size, self.backend.differentiate, *arguments)
            if any(each is None for each in found):
                raise NoDerivative
            return [np.asarray(each) for each in found]

        try:
            oracle = derivative_of(forward, gradients)
            return oracle if self.backend.has_own_derivative else _off_kinks(oracle, forward)
        except Exception:
            return None


def derivative_of(
    forward: Oracle, gradients: Callable[[Arrays, Arrays, Noise | None, Widening | None], list[np.ndarray]]
) -> Oracle:
    """`gradients` takes the arrays, and an upstream gradient for each float output."""
    example = forward.example
    upstream = [each for each in example.upstream or () if each is not None]

    def function(arrays: Arrays, noise: Noise | None = None, widening: Widening | None = None) -> list[np.ndarray]:
        if noise and noise.rounds_upstream:
            move = noise.mover(noise.arithmetic.steps.epsilon, keeps_ties=False)
            return gradients(arrays, [np.asarray(move(widened(each))) for each in upstream], noise, widening)
        return gradients(arrays, upstream, noise, widening)

    def jittered(arrays: Arrays, shares: Shares, seed: int) -> list[np.ndarray]:
        rng = example.rng(seed)

        def moved(each: Arrays, share: float) -> Arrays:
            return [widened(x) * (1 + share * rng.standard_normal(x.shape)) if is_inexact(x.dtype) else x for x in each]

        return gradients(moved(arrays, shares[0]), moved(upstream, shares[1]), None, None)

    return replace(forward, function=function, value=function(example.arrays), jittered=jittered)


def _off_kinks(derivative: Oracle, forward: Oracle) -> Oracle:
    """On a kink the chain rule may give no slope of either side. There it is taken just beside the kink instead."""
    example = derivative.example
    arrays = [_just_above(array) if is_inexact(array.dtype) else array for array in example.arrays]
    if all(new is old for new, old in zip(arrays, example.arrays, strict=True)):
        return derivative
    pairs = list(zip(derivative.value, derivative.function(arrays), strict=True))
    alike = [_are_alike(*pair) for pair in pairs]
    if all(each.all() for each in alike):
        return derivative
    outputs = zip(forward.value, forward.function(arrays), strict=True)
    if not all(_are_alike(on, beside, 1).all() for on, beside in outputs if is_inexact(on.dtype)):
        return derivative  # Past a jump, it would be that of another function.
    centres = [
        np.where(is_alike | np.isnan(beside), on, beside) for is_alike, (on, beside) in zip(alike, pairs, strict=True)
    ]
    shifted = derivative.centred_on(centres)

    def function(arrays: Arrays, noise: Noise | None = None, widening: Widening | None = None) -> list[np.ndarray]:
        return (shifted if arrays is example.arrays else derivative).function(arrays, noise, widening)

    return replace(shifted, function=function)


def _are_alike(on: np.ndarray, beside: np.ndarray, floor: float = 0) -> np.ndarray:
    return np.asarray(abs(on - beside) <= FLOAT64.epsilon**0.5 * (abs(beside) + floor) + INFINITESIMAL**0.25)


def _just_above(array: np.ndarray) -> np.ndarray:
    """Kinks lie at round numbers, so only those move."""
    wide = widened(array)
    is_round = (abs(wide) <= ROUND_NUMBERS) & (wide * ROUND_NUMBERS % 1 == 0)
    return (
        np.where(is_round, wide + np.maximum(abs(wide) * FLOAT64.epsilon, INFINITESIMAL), wide)
        if is_round.any()
        else array
    )
