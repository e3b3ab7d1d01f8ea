"""What a check tried, and what it could not."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from oplab.checker.arrangement import layout_name
from oplab.checker.example import Example
from oplab.inputs.arrays import LAYOUTS
from oplab.types import dtype_name

_LISTED_SIZES = 6


@dataclass
class Coverage:
    examples: int = 0
    sizes: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The least and the greatest of each named size."""
    dtypes: set[str] = field(default_factory=set)
    layouts: set[str] = field(default_factory=set)
    patterns: set[str] = field(default_factory=set)
    refused: set[str] = field(default_factory=set)
    """Layouts and dtypes for which the kernel's compiler or framework had no build."""
    outside: Counter[str] = field(default_factory=Counter)
    """Why examples were outside the domain."""

    def record(self, example: Example, patterns: set[str]) -> None:
        self.examples += 1
        self.patterns |= patterns
        self.dtypes.update(dtype_name(array.dtype) for array in example.arrays)
        self.layouts.update(
            layout_name(array) for array in (*example.arrays, *(example.upstream or ())) if array is not None
        )
        for name, size in example.domain.sizes.items():
            least, most = self.sizes.get(name, (size, size))
            self.sizes[name] = min(least, size), max(most, size)

    def tried(self) -> dict[str, str]:
        spans = [
            f"{name} {least}" + (f" to {most}" if most > least else "") for name, (least, most) in self.sizes.items()
        ]
        words = {
            "sizes": spans[:_LISTED_SIZES] + ["..."] * (len(spans) > _LISTED_SIZES),
            "dtypes": sorted(self.dtypes),
            "layouts": [layout for layout in LAYOUTS if layout in self.layouts],
            "values": sorted(self.patterns),
        }
        return {topic: ", ".join(each) for topic, each in words.items() if each}
