"""What counts as a call's results, and whether they stay as they were returned."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from oplab.checker.backends.protocol import Backend
from oplab.checker.model.constants import RESIDENT
from oplab.checker.model.failure import Fault
from oplab.nesting import leaves

_MOST_HELD, _LEAST_HELD = 8, 2


class Mutated:
    """The arguments that a function overwrites on purpose. They follow what it returns, unless it returns them."""

    def __init__(self, names: Mapping[int, str]) -> None:
        """`names` are theirs, by position."""
        self.names = dict(sorted(names.items()))
        self.labels: dict[int, str] = {}
        """Which results of the last call they were."""

    def among(self, arguments: Sequence[Any]) -> list[tuple[str, Any]]:
        found = []
        for position, name in self.names.items():
            arrays = [leaf for leaf in leaves(arguments[position]) if hasattr(leaf, "shape")]
            found += [(name if len(arrays) == 1 else f"{name}[{at}]", each) for at, each in enumerate(arrays)]
        return found

    def results(self, returned: list[Any], arguments: Sequence[Any], backend: Backend) -> list[Any]:
        def is_same(first: Any, second: Any) -> bool:
            return first is second or (bool(span := backend.span(first)) and span == backend.span(second))

        mutated = self.among(arguments)
        if len(returned) < len(mutated) and all(any(is_same(y, x) for _, x in mutated) for y in returned):
            returned = []
        results = [*returned, *(x for _, x in mutated if not any(is_same(y, x) for y in returned))]
        self.labels = {at: name for at, y in enumerate(results) for name, x in mutated if is_same(y, x)}
        return results


class Returned:
    """Holds the last calls' results, as a caller might, to see whether a later call overwrites them."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._held: deque[list[tuple[Any, range, Hashable]]] = deque()

    def __reduce__(self) -> tuple[Any, ...]:
        return Returned, (self.backend,)

    def add(self, results: Any, arguments: Any) -> None:
        backend = self.backend
        inputs = list(map(backend.span, leaves(arguments)))
        own = [(y, span) for y in leaves(results) if (span := backend.span(y)) and not _overlaps(span, inputs)]
        spans = [span for _, span in own]
        for age, earlier in enumerate(reversed(self._held), 1):
            for y, span, digest in earlier:
                is_suspect = _overlaps(span, spans) or (age == 1 and len(span) <= RESIDENT)
                if is_suspect and backend.digest(y) != digest:
                    self.release()
                    which = "the call before" if age == 1 else f"{age} calls before"
                    raise Fault("reused", f"overwrote the result of {which}: it returns the same memory again")
        self._held.append([(y, span, backend.digest(y)) for y, span in own])
        most = _MOST_HELD if sum(map(len, spans)) <= RESIDENT else _LEAST_HELD
        while len(self._held) > most:
            self._held.popleft()

    def release(self) -> None:
        self._held.clear()


def _overlaps(span: range, others: Sequence[range]) -> bool:
    return any(span.start < other.stop and other.start < span.stop for other in others)
