"""What `benchmark` found."""

from __future__ import annotations

from dataclasses import dataclass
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
    """By contender: a device, `"definition"`, `"copy"` or `"cuda copy"`."""


@dataclass(frozen=True, repr=False)
class Benchmark(display.Displayed):
    """`print` gives a table, and a notebook shows a plot with it."""

    name: str
    rows: list[Row]
    skipped: list[str]
    """What was not timed, and why."""

    @property
    def contenders(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.timings))

    def table(self) -> list[list[str]]:
        """A heading and the rows, as text. A cell is a median and its spread."""
        names = self.contenders
        ratios = [(name, copy_for(name)) for name in names if name in ("cpu", "cuda")]

        def cells(row: Row) -> list[str]:
            found = row.timings
            times = [f"{format_seconds(t.median)} ±{t.spread:.0%}" if (t := found.get(n)) else "" for n in names]
            shares = [f"{found[a].median / found[b].median:.2f}" if a in found else "" for a, b in ratios]
            return [row.inputs, format_bytes(row.nbytes), *times, *shares]

        return [["inputs", "in + out", *names, *(f"{name} / copy" for name, _ in ratios)], *map(cells, self.rows)]

    def plot(self) -> Figure:
        """Bandwidth against size, as a Matplotlib figure."""
        return display.figure.call(self)

    def __repr__(self) -> str:
        table = self.table()
        first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = ["  ".join([inputs.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for inputs, *cells in table]
        return "\n".join([self.name, *lines, *(f"skipped  {line}" for line in self.skipped)])


def copy_for(device: str) -> str:
    return "copy" if device == "cpu" else f"{device} copy"


def format_bytes(nbytes: float) -> str:
    return format_scaled(nbytes, ("B", "kB", "MB", "GB")) if nbytes >= 1000 else f"{nbytes:.0f} B"
