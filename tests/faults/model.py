from collections.abc import Callable
from dataclasses import dataclass, field, replace

import oplab


@dataclass(frozen=True)
class Case:
    name: str
    inputs: list
    reference: Callable
    forward: Callable
    backward: Callable | None = None
    fault: str | None = None
    """The part that is wrong, or None for a sound operator."""
    needs: frozenset = frozenset()
    """The kinds of trigger that the report must name."""
    smallest: int = 0
    """Elements over all inputs, in the smallest failing example known."""
    options: dict = field(default_factory=dict)

    def broken(self, name, smallest, needs="", **part):
        (fault,) = part
        return replace(
            self, name=f"{self.name}/{name}", fault=fault, smallest=smallest, needs=frozenset(needs.split()), **part
        )

    def variant(self, name, **parts):
        """Another sound way to compute the same."""
        return replace(self, name=f"{self.name}/{name}", **parts)

    def check(self, seed, with_reference=True, **options):
        reference = self.reference if with_reference else None
        return oplab.check(
            self.forward, self.inputs, reference=reference, backward=self.backward, seed=seed, **self.options, **options
        )


def sound(name, inputs, forward, backward=None, reference=None, **options):
    """Unless it has another, the reference is the same formula, which the checker runs in float64."""
    return Case(name, inputs, reference or forward, forward, backward, options=options)
