"""The four things that `inputs` can be, behind one interface."""

from __future__ import annotations

import pickle
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from hypothesis import strategies as st

from oplab.checker.arrangement import layout_name
from oplab.checker.domain import guess_domain
from oplab.checker.example import Example, array_names, arrays_in
from oplab.checker.generate.draws import BLOCK_BYTES, Draws
from oplab.checker.generate.recipe import Menu, Recipe, Unsatisfiable, draw_upstream
from oplab.errors import DefinitionError, InputError
from oplab.inputs import Signature
from oplab.inputs.arrays import LAYOUTS
from oplab.inputs.matching import described_operands, require_indexing_values
from oplab.inputs.signature import array_of
from oplab.types import is_float

_BLOCKS = st.binary(min_size=BLOCK_BYTES, max_size=BLOCK_BYTES)
_LARGE = 100_000


@dataclass(frozen=True)
class Proposal:
    """An example that is not built until it is wanted. Equal keys build equal examples."""

    key: Hashable
    build: Callable[[], Example]
    patterns: set[str] = field(default_factory=set)


class Source:
    strategy: st.SearchStrategy[Any] = _BLOCKS
    most_examples: int | None = None
    """For a source that has only so many examples to give."""
    shrink_attempts = 0
    """How many smaller examples Hypothesis may try, before the array-level shrinker takes over."""

    def __init__(self) -> None:
        self.slots: dict[str, int] = {}

    def propose(self, drawn: Any) -> Proposal:
        """Raises `Unsatisfiable` if nothing valid follows from what was drawn."""
        raise NotImplementedError

    def admits(self, example: Example) -> bool:
        """Whether an example saved by an earlier run is still a valid input."""
        return False


class Described(Source):
    """Descriptions. Strategies and concrete values may stand among them."""

    def __init__(self, menus: Sequence[Menu], shapes: int | None = None) -> None:
        """With a number of `shapes`, later examples take those of the first so many, and vary only the values."""
        super().__init__()
        self.menus, self.shapes = menus, shapes
        self.first_blocks: list[bytes] = []
        self.embedded = [_embedded_strategies(menu.signature) for menu in menus]
        self.strategy = (
            st.tuples(*map(st.fixed_dictionaries, self.embedded), _BLOCKS) if any(self.embedded) else _BLOCKS
        )
        self.shrink_attempts = 150 if any(self.embedded) else 0 if shapes else 30

    def propose(self, drawn: Any) -> Proposal:
        block, values = (drawn[-1], drawn[:-1]) if any(self.embedded) else (drawn, self.embedded)
        draws, value_draws = Draws(self._shape_block(block), self.slots), Draws(block, self.slots)
        which = draws.below("signature", len(self.menus))
        menu, given = self.menus[which], values[which]
        if given:
            signature = menu.signature
            arguments = [given.get(position, each) for position, each in enumerate(signature.arguments)]
            attrs = {name: given.get(name, each) for name, each in signature.attrs.items()}
            menu = replace(menu, signature=signature.changed(arguments, attrs))
        recipe = Recipe(menu, draws, value_draws)
        key = (*draws.made.items(), *value_draws.made.items(), _fingerprint(list(given.values())))
        return Proposal(key, lambda: _with_fixed_arrays(recipe.example(), menu), recipe.patterns)

    def _shape_block(self, block: bytes) -> bytes:
        if self.shapes and len(self.first_blocks) == self.shapes:
            return self.first_blocks[block[-1] % self.shapes]
        self.first_blocks += [block] if self.shapes else []
        return block

    def admits(self, example: Example) -> bool:
        return any(_fits(menu, example) for menu in self.menus)


def _embedded_strategies(signature: Signature) -> dict[Any, st.SearchStrategy[Any]]:
    described: dict[Any, Any] = {**dict(enumerate(signature.arguments)), **signature.attrs}
    return {where: each for where, each in described.items() if isinstance(each, st.SearchStrategy)}


def _with_fixed_arrays(example: Example, menu: Menu) -> Example:
    """Gives the arrays that were not described a role in which shrinking leaves them alone."""
    if len(example.roles) == len(example.arrays):
        return example
    described = {role.name: role for role in example.roles}
    guessed = guess_domain(example.arrays, array_names(example.inputs, menu.names)).roles
    roles = [
        described.get(role.name) or replace(role, axes=(None,) * len(role.axes), below=None, total=None, fixed=True)
        for role in guessed
    ]
    return example.changed(domain=replace(example.domain, roles=tuple(roles)))


def _fits(menu: Menu, example: Example) -> bool:
    signature = menu.signature
    if len(example.inputs) != len(signature.arguments) or example.attrs.keys() != signature.attrs.keys():
        return False
    operands = dict(zip(menu.names, example.inputs, strict=True))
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
        if is_float(array.dtype):
            values = array[np.isfinite(array)].astype(np.float64)
            if (
                (values.size < array.size and not described.nonfinite)
                or np.any(values < described.low)
                or np.any(values > described.high)
            ):
                return False
    return True


class Concrete(Source):
    """One call. Only the upstream gradient varies, and only if it was not given."""

    def __init__(self, example: Example, needs_upstream: bool) -> None:
        super().__init__()
        self.example = example
        varies = needs_upstream and example.upstream is None
        self.most_examples = 8 if varies and example.size < _LARGE else 1

    def propose(self, drawn: bytes) -> Proposal:
        draws = Draws(drawn, self.slots)
        return Proposal(drawn, lambda: _with_drawn_upstream(self.example, draws))


def _with_drawn_upstream(example: Example, draws: Draws) -> Example:
    if example.upstream is not None:
        return example
    # Arrays that are all contiguous say nothing of whether the backward takes other layouts.
    layouts = [layout for layout in LAYOUTS if layout == "C" or layout in map(layout_name, example.arrays)]
    return example.changed(make_upstream=draw_upstream(draws, [layouts]))


class Drawn(Source):
    """A Hypothesis strategy for the one argument, or for a tuple of all of them."""

    shrink_attempts = 400

    def __init__(self, arguments: st.SearchStrategy[Any], names: Sequence[str], attrs: Mapping[str, Any]) -> None:
        super().__init__()
        drawn_attrs = {
            name: each if isinstance(each, st.SearchStrategy) else st.just(each) for name, each in attrs.items()
        }
        self.strategy = st.tuples(arguments, st.fixed_dictionaries(drawn_attrs), _BLOCKS)
        self.names = names

    def propose(self, drawn: Any) -> Proposal:
        arguments, attrs, block = drawn
        whole_call = isinstance(arguments, tuple) or (isinstance(arguments, list) and len(self.names) > 1)
        inputs = tuple(arguments) if whole_call else (arguments,)
        domain = guess_domain(arrays_in(inputs), array_names(inputs, self.names), opaque=True)
        draws = Draws(block, self.slots)
        example = _with_drawn_upstream(Example(*inputs, attrs=attrs, _domain=domain), draws)
        return Proposal((_fingerprint([inputs, attrs]), tuple(draws.made.items())), lambda: example)

    def admits(self, example: Example) -> bool:
        return len(example.inputs) == len(self.names)


def _fingerprint(values: list[Any]) -> bytes:
    arrays = arrays_in(values)
    return pickle.dumps([repr(values), [(array.tobytes(), array.strides) for array in arrays]]) if values else b""


__all__ = ["Concrete", "Described", "Drawn", "Proposal", "Source", "Unsatisfiable"]
