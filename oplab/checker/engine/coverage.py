"""What a check tried, what that was worth, and what it could not try."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, fields
from typing import Any

from oplab.checker.generate.directed import listed_sizes_of
from oplab.checker.judge.evidence import Evidence
from oplab.checker.model.example import Example
from oplab.checker.model.failure import Skipped
from oplab.checker.model.layouts import layout_name
from oplab.checker.model.resident import model_of
from oplab.inputs.arrays import LAYOUTS
from oplab.types import dtype_name

PARTS = ("forward", "backward", "second derivative")
_LISTED_SIZES = 6
_REASONS = 20


@dataclass
class Coverage:
    examples: int = 0
    filled: int = 0
    """How many of them had elements."""
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The least and the greatest of each named size."""
    listed_sizes: set[str] = field(default_factory=set)
    """Those that ran, of the sizes that were given one by one."""
    dtypes: set[str] = field(default_factory=set)
    layouts: set[str] = field(default_factory=set)
    patterns: set[str] = field(default_factory=set)
    guards: set[str] = field(default_factory=set)
    refused: set[str] = field(default_factory=set)
    """The kinds of call that the kernel's compiler or framework took in no layout."""
    refused_dtypes: set[str] = field(default_factory=set)
    refused_layouts: set[str] = field(default_factory=set)
    """Those in a refused call. One that also ran only stood beside the culprit."""
    without_gradient: set[str] = field(default_factory=set)
    detached: set[str] = field(default_factory=set)
    """The outputs that have no gradient, though others do."""
    configurations: set[str] = field(default_factory=set)
    spoiled: int = 0
    """How often an error of the reference's left the device of no further use."""
    were_cut: bool = False
    """Whether examples were made smaller than they were drawn, as the kernel is slow."""
    reference_dtypes: set[str] = field(default_factory=set)
    """Those short of float64 that the reference computed in."""
    refusals: Counter[str] = field(default_factory=Counter)
    """What the compiler said of the examples that it took in no layout."""
    outside: Counter[str] = field(default_factory=Counter)
    """Why examples were outside the domain."""
    obstacles: Counter[str] = field(default_factory=Counter)
    """Why valid examples could not be run."""
    evidence: dict[str, Evidence] = field(default_factory=lambda: {part: Evidence() for part in PARTS})

    def record(self, example: Example, patterns: set[str]) -> None:
        self.examples += 1
        self.filled += bool(example.size or not example.arrays)
        self.listed_sizes |= listed_sizes_of(example)
        self.patterns |= patterns
        self.dtypes.update(dtype_name(array.dtype) for array in example.arrays if array.size)
        self.layouts.update(
            layout_name(model_of(each)) for each in (*example.arrays, *(example.upstream or ())) if each is not None
        )
        self._widen({name: (size, size) for name, size in example.domain.sizes.items()})

    def record_skipped(self, example: Example, skipped: Skipped) -> None:
        if skipped.refused:
            self.refusals[skipped.reason] += 1
            self.refused.add(", ".join(f"{array.dtype} of rank {array.ndim}" for array in example.arrays))
            self.refused_dtypes.update(dtype_name(example.arrays[p].dtype) for p in example.float_positions)
        else:
            reasons = self.obstacles if skipped.is_obstructed else self.outside
            reasons[skipped.reason if len(reasons) < _REASONS else next(iter(reasons))] += 1

    def continued(self) -> Coverage:
        """An empty one, which measures no resolution that this one has settled."""
        return Coverage(evidence={part: each.continued() for part, each in self.evidence.items()})

    def _widen(self, sizes: dict[str, tuple[int, int]]) -> None:
        for name, (least, most) in sizes.items():
            before = self.sizes.get(name, (least, most))
            self.sizes[name] = min(before[0], least), max(before[1], most)

    def absorb(self, other: dict[str, Any]) -> None:
        """Adds another's `as_data()`."""
        self.examples += other["examples"]
        self.filled += other["filled"]
        self.spoiled += other.get("spoiled", 0)
        self.were_cut |= other.get("were_cut", False)
        self._widen(other["sizes"])
        for name, collection in vars(self).items():
            if isinstance(collection, set | Counter):
                collection.update(other.get(name, ()))
        for part, evidence in self.evidence.items():
            evidence.absorb(other["evidence"][part])

    def as_data(self) -> dict[str, Any]:
        """What JSON can hold."""
        data = {each.name: getattr(self, each.name) for each in fields(self)}
        data = {name: sorted(value) if isinstance(value, set) else value for name, value in data.items()}
        return data | {"evidence": {part: evidence.as_data() for part, evidence in self.evidence.items()}}

    def tried(self) -> dict[str, str]:
        named = [(name.replace("...", "axis"), *span) for name, span in self.sizes.items()]
        spans = [f"{name} {least}" + (f" to {most}" if most > least else "") for name, least, most in named]
        words = {
            "sizes": spans[:_LISTED_SIZES] + ["..."] * (len(spans) > _LISTED_SIZES),
            "dtypes": sorted(self.dtypes),
            "layouts": [layout for layout in LAYOUTS if layout in self.layouts],
            "values": sorted(self.patterns),
            "autotuning": [f"{len(self.configurations)} configurations"] * bool(self.configurations),
            "memory": sorted(self.guards, reverse=True) if self.examples else [],
        }
        return {topic: ", ".join(each) for topic, each in words.items() if each}
