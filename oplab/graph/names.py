"""A graph's values, or its nodes, by their unique names."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from oplab.errors import DefinitionError

Named = TypeVar("Named", bound=Any)


def suggest(name: str, known: Iterable[str], otherwise: str) -> str:
    close = difflib.get_close_matches(str(name), known, n=1)
    return f"did you mean {close[0]!r}?" if close else otherwise


class Namespace(Generic[Named]):
    """Keeps the order in which things were added, renamed or not."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._ordered: dict[Named, None] = {}
        self._by_name: dict[str, Named] = {}
        self._last_suffix: dict[str, int] = {}

    def __iter__(self) -> Iterator[Named]:
        return iter(self._ordered)

    def __len__(self) -> int:
        return len(self._ordered)

    def __contains__(self, item: object) -> bool:
        return item in (self._by_name if isinstance(item, str) else self._ordered)

    def get(self, item: Named | str) -> Named:
        if isinstance(item, str):
            if item not in self._by_name:
                hint = suggest(item, self._by_name, f"see graph.{self._noun}s")
                raise DefinitionError(f"the graph has no {self._noun} named {item!r}; {hint}")
            return self._by_name[item]
        if not hasattr(item, "graph") or item not in self._ordered:
            raise DefinitionError(f"{item!r} is not a {self._noun} of this graph; in a copy, find it by its name")
        return item

    def unique(self, stem: str) -> str:
        name = stem
        while name in self._by_name:
            self._last_suffix[stem] = self._last_suffix.get(stem, 0) + 1
            name = f"{stem}_{self._last_suffix[stem]}"
        return name

    def require_free(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise DefinitionError(f"a {self._noun}'s name must be a string that is not empty, got {name!r}")
        if name in self._by_name:
            raise DefinitionError(
                f"the graph already has a {self._noun} named {name!r}; use graph.unique_name({name!r})"
            )

    def add(self, item: Named) -> Named:
        self.require_free(item.name)
        self._by_name[item.name] = item
        self._ordered[item] = None
        return item

    def remove(self, item: Named) -> None:
        del self._by_name[item.name], self._ordered[item]

    def rename(self, item: Named, name: str) -> None:
        if name != self.get(item).name:
            self.require_free(name)
            self._by_name[name] = self._by_name.pop(item.name)
            item._name = name
