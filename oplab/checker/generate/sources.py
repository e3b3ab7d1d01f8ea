"""A case's inputs as one Hypothesis strategy of proposals: examples that are not built until they are wanted."""

from __future__ import annotations

import functools
import itertools
import operator
import random
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from hypothesis import strategies as st

from oplab.checker.generate.choices import Choices
from oplab.checker.generate.directed import directed
from oplab.checker.generate.drawing import Drawing
from oplab.checker.generate.filling import Unsatisfiable
from oplab.checker.generate.recipe import InputSpace, Recipe, draw_upstream, fill_upstream
from oplab.checker.generate.variations import Variation, most_variations
from oplab.checker.model.case import Case, Described, Drawn, Varied
from oplab.checker.model.domain import guess_domain
from oplab.checker.model.example import Example, array_names, arrays_in, fingerprint
from oplab.checker.model.layouts import layout_name
from oplab.checker.model.resident import model_of
from oplab.errors import DefinitionError, InputError
from oplab.inputs import Signature
from oplab.inputs.arrays import LAYOUTS
from oplab.inputs.matching import described_operands, require_indexing_values
from oplab.inputs.signature import array_of
from oplab.types import is_inexact, widest

_LARGE = 100_000
_DRAWS_PER_EXAMPLE = 4


@dataclass(frozen=True)
class Given:
    """Arrays that the user or a strategy of theirs gave, and how to make the upstream gradient."""

    given: Example
    make_upstream: functools.partial[Any]
    patterns: set[str] = field(default_factory=set)
    may_be_cut = False

    def example(self) -> Example:
        return self.given.changed(make_upstream=self.make_upstream) if self.given.upstream is None else self.given

    @property
    def key(self) -> Hashable:
        return fingerprint([self.given.inputs, self.given.attrs, *self.given.attrs.values(), self.make_upstream.args])


Proposal = Recipe | Variation | Given


class Source:
    def __init__(self, case: Case, seed: int) -> None:
        self.inputs, self.names, self.seed = case.inputs, case.argument_names, seed
        self.most_examples: int | None = None
        """For a source that has only so many examples to give."""
        self.spaces: list[InputSpace] = []
        self.shrink_attempts = 0
        """How many simpler proposals Hypothesis may try, before the array-level shrinker takes over."""
        if isinstance(inputs := case.inputs, Described):
            self.spaces = [
                InputSpace(each, self.names, inputs.least_size, inputs.max_elements, inputs.is_wide)
                for each in inputs.signatures
            ]
            self.embedded = [_embedded_strategies(each) for each in inputs.signatures]
            self.shrink_attempts = 150 if any(self.embedded) else 0 if inputs.shapes else 30
        elif isinstance(inputs, Drawn):
            self.shrink_attempts = 400
        elif isinstance(inputs, Varied) and inputs.vary:
            self.most_examples = 1 + most_variations(inputs)
        else:
            example = inputs.example if isinstance(inputs, Varied) else inputs
            self.most_examples = 8 if case.backward and example.upstream is None and example.size < _LARGE else 1

    def given(self) -> Given | None:
        """The arrays that come before their variations."""
        if not isinstance(self.inputs, Varied):
            return None
        return Given(self.inputs.example, functools.partial(fill_upstream, self.seed, "normal", "C"))

    def drawing(self, examples: int) -> Drawing[Proposal]:
        """The same proposals each time, and enough of them to make up for those outside the domain."""
        count = examples * _DRAWS_PER_EXAMPLE + 10
        return Drawing(_proposals(self), self.seed, count, independent=not isinstance(self.inputs, Drawn))

    def directed(self, ran: Collection[str]) -> Iterator[Proposal]:
        """What should run besides the drawn examples, given the labels of the listed sizes that have."""
        spaces = self.spaces
        if spaces and any(self.embedded):
            with self.drawing(len(spaces)) as proposals:
                drawn = itertools.islice(proposals, 2 * len(spaces))
                spaces = [each.space for each in drawn if isinstance(each, Recipe)]
        return directed(spaces, self.seed, ran)

    def propose(self, draw: Callable[[Any], Any]) -> Proposal | None:
        choices = Choices(lambda count: draw(_below(count)))
        try:
            if isinstance(self.inputs, Described):
                return self._recipe(self.inputs, draw, choices)
            if isinstance(self.inputs, Varied) and self.inputs.vary:
                return Variation(self.inputs, self._shape_choices(self.inputs.shapes, choices), choices)
            given = self.inputs.example if isinstance(self.inputs, Varied) else self.inputs
            example = self._drawn(given, draw) if isinstance(given, Drawn) else given
            used = [layout_name(model_of(each)) for each in example.arrays]
            # Arrays that are all contiguous say nothing of whether the backward takes other layouts.
            layouts = [layout for layout in LAYOUTS if layout == "C" or layout in used]
            return Given(example, draw_upstream(choices, [layouts]))
        except Unsatisfiable:
            return None
        finally:
            choices.draw = None

    def _shape_choices(self, shapes: int | None, choices: Choices) -> Choices:
        if not shapes:
            return choices
        which = choices.below("shared shape", shapes)
        return Choices(random.Random(f"{self.seed} {which}").randrange if which else None)

    def _recipe(self, inputs: Described, draw: Callable[[Any], Any], choices: Choices) -> Recipe:
        shape = self._shape_choices(inputs.shapes, choices)
        position = shape.below("signature", len(self.spaces))
        space = self.spaces[position]
        if given := {where: draw(strategy) for where, strategy in self.embedded[position].items()}:
            space = space.with_values(given)
        recipe = Recipe(space, shape, choices)
        shape.draw = None
        return recipe

    def _drawn(self, inputs: Drawn, draw: Callable[[Any], Any]) -> Example:
        drawn = draw(inputs.arguments)
        attrs = {
            name: draw(each) if isinstance(each, st.SearchStrategy) else each for name, each in inputs.attrs.items()
        }
        is_whole_call = isinstance(drawn, tuple) or (isinstance(drawn, list) and len(self.names) > 1)
        arguments = tuple(drawn) if is_whole_call else (drawn,)
        domain = guess_domain(arrays_in(arguments), array_names(arguments, self.names), opaque=True)
        return Example(*arguments, attrs=attrs, _domain=domain)

    def admits(self, example: Example) -> bool:
        """Whether an example saved by an earlier run is still a valid input."""
        if isinstance(self.inputs, Described):
            return any(_fits(space, example) for space in self.spaces)
        if isinstance(self.inputs, Varied):
            kinds = ([(x.dtype, x.ndim) for x in each.arrays] for each in (example, self.inputs.example))
            return self.inputs.is_open and operator.eq(*kinds) and example.attrs == self.inputs.example.attrs
        return isinstance(self.inputs, Drawn) and len(example.inputs) == len(self.names)


@st.composite
def _proposals(draw: Callable[[Any], Any], source: Source) -> Proposal | None:
    return source.propose(draw)


@functools.cache
def _below(count: int) -> st.SearchStrategy[int]:
    return st.integers(0, count - 1)


def _embedded_strategies(signature: Signature) -> Mapping[Any, st.SearchStrategy[Any]]:
    described: dict[Any, Any] = {**dict(enumerate(signature.arguments)), **signature.attrs}
    return {where: each for where, each in described.items() if isinstance(each, st.SearchStrategy)}


def _fits(space: InputSpace, example: Example) -> bool:
    signature = space.signature
    if len(example.inputs) != len(signature.arguments) or example.attrs.keys() != signature.attrs.keys():
        return False
    operands = dict(zip(space.names, example.inputs, strict=True))
    if any(
        array_of(d) and not arrays_in(x) and x is not None
        for d, x in zip(signature.arguments, example.inputs, strict=True)
    ):
        return False
    try:
        require_indexing_values(signature, operands, example.attrs)
    except InputError:
        return False
    except DefinitionError:
        pass  # sizes cannot be read off these shapes; the reference will say if they are wrong
    for _, described, array in described_operands(signature, operands):
        if array.dtype not in described.dtypes or layout_name(array) not in ("C", *described.layouts):
            return False
        if is_inexact(array.dtype):
            finite = array[np.isfinite(array)].astype(widest(array.dtype))
            values, (is_open_below, is_open_above) = finite.view(np.float64), described.open_ends
            if (
                (finite.size < array.size and not described.nonfinite)
                or (np.any(values < described.low) and not is_open_below)
                or (np.any(values > described.high) and not is_open_above)
            ):
                return False
    return True
