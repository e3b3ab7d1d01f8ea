"""What `benchmark` found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from oplab import display
from oplab.timing.clock import Timing, format_scaled, format_seconds

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Row:
    """One call."""

    inputs: str
    nbytes: int
    """Of the inputs and outputs together."""
    timings: dict[str, Timing]
    """By contender: an operator's device, `"kernel"`, `"graph"`, `"reference"`, `"definition"`, or a copy."""
    copies: dict[str, str] = field(default_factory=dict)
    """The copy on each contender's device."""

    def bandwidth(self, name: str) -> float:
        """In bytes a second."""
        return self.nbytes / self.timings[name].median

    def share(self, name: str) -> float:
        """Of the memory's bandwidth, which is that of a copy of as many bytes on the same device."""
        return self.timings[self.copies[name]].median / self.timings[name].median


@dataclass(frozen=True, repr=False)
class Benchmark(display.Displayed):
    """`print` gives a table, and a notebook shows a plot with it."""

    name: str
    rows: list[Row]
    skipped: list[str]
    """What was not timed, and why."""
    backward: Benchmark | None = None

    @property
    def parts(self) -> list[Benchmark]:
        return [each for each in (self, self.backward) if each and each.rows]

    @property
    def contenders(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.timings))

    def table(self) -> list[list[str]]:
        """A heading and the rows, as text. A cell is a median and its spread, or a bandwidth and its share."""
        names = self.contenders
        measured = [name for name in names if any(name in row.copies for row in self.rows)]

        def cells(row: Row) -> list[str]:
            found = row.timings
            times = [f"{format_seconds(t.median)} ±{t.spread:.0%}" if (t := found.get(n)) else "" for n in names]
            shares = [
                f"{format_bytes(row.bandwidth(n))}/s ({format_share(row.share(n))})" if n in found else ""
                for n in measured
            ]
            return [row.inputs, format_bytes(row.nbytes), *times, *shares]

        return [["inputs", "in + out", *names, *(f"{name} bandwidth" for name in measured)], *map(cells, self.rows)]

    def plot(self) -> Figure:
        """Bandwidth against size, or for one size each share of it, as a Matplotlib figure."""
        return display.figure.call(self)

    def _lines(self) -> list[str]:
        table = self.table()
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = ["  ".join([inputs.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for inputs, *cells in table]
        return [self.name, *lines]

    def __repr__(self) -> str:
        lines = [line for part in self.parts for line in part._lines()] or [self.name]
        return "\n".join([*lines, *(f"skipped  {line}" for line in self.skipped)])


def copy_for(device: str) -> str:
    return "copy" if device == "cpu" else f"{device} copy"


def format_bytes(nbytes: float) -> str:
    return format_scaled(nbytes, ("B", "kB", "MB", "GB")) if nbytes >= 1000 else f"{nbytes:.0f} B"


def format_share(share: float) -> str:
    return f"{share:.1%}" if share < 0.0995 else f"{share:.0%}"
