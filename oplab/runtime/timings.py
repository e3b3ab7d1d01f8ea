"""Where a graph's time goes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oplab.errors import InputError
from oplab.graph import Graph
from oplab.runtime import execution


@dataclass(frozen=True, repr=False)
class Timings:
    """Median seconds for each node, in the order they ran; and their sums for each operator, the slowest first."""

    nodes: dict[str, float]
    operators: dict[str, float]
    calls: dict[str, int]

    @property
    def total(self) -> float:
        return sum(self.nodes.values())

    def __repr__(self) -> str:
        total = self.total
        rows = [(name, self.calls[name], seconds) for name, seconds in self.operators.items()]
        rows.append(("total", len(self.nodes), total))
        width = max(len("operator"), *(len(row[0]) for row in rows))
        lines = [f"{name:{width}}  {n:5}  {time * 1e6:10.1f}  {time / (total or 1):5.0%}" for name, n, time in rows]
        return "\n".join([f"{'operator':{width}}  nodes  {'µs':>10}  share", *lines])


def measure(graph: Graph, arrays: Sequence[np.ndarray], device: str | None, runs: int) -> Timings:
    if runs < 1:
        raise InputError(f"runs is {runs}; time at least one run")
    execution.run(graph, arrays, device, seconds=[])  # Planning and compilation stay out of the figures.
    samples: list[list[float]] = [[] for _ in range(runs)]
    for sample in samples:
        execution.run(graph, arrays, device, seconds=sample)
    medians = dict(zip(graph.order(), np.median(samples, axis=0).tolist(), strict=True))
    operators: dict[str, float] = {}
    for node, seconds in medians.items():
        operators[node.op] = operators.get(node.op, 0.0) + seconds
    return Timings(
        {node.name: seconds for node, seconds in medians.items()},
        dict(sorted(operators.items(), key=lambda item: -item[1])),
        dict(Counter(node.op for node in medians)),
    )
