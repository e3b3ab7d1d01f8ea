"""Picks sizes: mostly small, often one long axis beside a power of two, sometimes a second tile on several axes."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence

from oplab.checker.generate.choices import Choices

_MODES = {"tiny": 16, "small": 24, "empty": 7, "equal": 8, "medium": 10, "long": 25, "two tiles": 8, "three tiles": 2}
_POWERS = (8, 16, 16, 32, 32, 64, 64, 128, 128, 256, 256, 512, 1024, 1024, 2048, 4096)
_PAST_16_BITS = (32768, 65536)
_TILES = (65, 66, 70, 97, 129, 130, 131, 150, 193, 257)
_LONG_AXES = {"long": 1, "two tiles": 2, "three tiles": 3}


def described_name(name: str) -> str:
    """That of the group, for one of its axes."""
    return name if "." in name.removeprefix("...") else name.partition("[")[0]


def draw_sizes(
    choices: Choices, allowed: Mapping[str, Sequence[int]], indexed: Collection[str], pinned: Mapping[str, int]
) -> dict[str, int]:
    """A size for each name. An `indexed` axis may outgrow a 16-bit index."""
    mode, names = "small" if pinned else choices.weighted("mode", _MODES), list(allowed)
    free = [name for name in names if len(allowed[name]) > 1]
    chosen = []
    for turn in range(min(_LONG_AXES.get(mode, int(mode == "empty")), len(free))):
        chosen.append(free.pop(choices.below(f"chosen {turn}", len(free))))

    def size(name: str) -> int:
        limit, label = allowed[name], f"size {name}"
        if name in chosen:
            wanted = 0 if mode == "empty" else _long_size(choices, label, mode, name in indexed)
            return limit[min(bisect_left(limit, wanted), len(limit) - 1)]
        if mode == "equal":
            return limit[min(bisect_left(limit, 2 + choices.below("equal size", 7)), len(limit) - 1)]
        spread = {"tiny": 2, "small": 6, "medium": 24 if len(names) < 4 else 9, "long": 4}.get(mode, 2)
        return limit[min(int(limit[0] == 0) + choices.below(label, spread), len(limit) - 1)]

    sizes = {name: size(name) for name in names}
    for pin, wanted in pinned.items():
        axes = [name for name in names if described_name(name) == pin]
        sizes |= dict.fromkeys(axes[-1:], wanted)
    return sizes


def _long_size(choices: Choices, label: str, mode: str, indexed: bool) -> int:
    if mode != "long":
        return choices.pick(label, _TILES if mode == "two tiles" else _TILES[:6])
    power = choices.pick(label, _POWERS + _PAST_16_BITS if indexed else _POWERS)
    return power + choices.pick("beside", (1, 1, 0, -1, 3, power // 4 + 1, power // 2, power // 2 + 3))
