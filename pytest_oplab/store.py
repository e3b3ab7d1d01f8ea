"""Counterexamples on disk: those of earlier runs, and the committed regression cases.

A file is named `<test>--<hash of the test's id>--<hash of the failure>.oplab`, and belongs to that test. A file with
any other name belongs to every check of the function or operator that it names inside.
"""

from __future__ import annotations

import functools
import hashlib
import re
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oplab import Counterexample

_OWNER = re.compile(r"--([0-9a-f]{10})--[0-9a-f]{10}\.oplab$")
_READABLE_LENGTH = 60


class Store:
    def __init__(self, failures: Path, regressions: Path) -> None:
        self.failures, self.regressions = failures, regressions

    @functools.cached_property
    def committed(self) -> list[Path]:
        return _files_under(self.regressions)

    def files_for(self, test: str) -> list[Path]:
        return [*self._by_owner[_digest(test)], *self._by_owner[None]]

    @functools.cached_property
    def _by_owner(self) -> dict[str | None, list[Path]]:
        owned = defaultdict(list)
        for path in [*self.committed, *_files_under(self.failures)]:
            owner = _OWNER.search(path.name)
            owned[owner[1] if owner else None].append(path)
        return owned

    def save(self, test: str, found: Counterexample) -> Path:
        if not self.failures.is_dir():
            self.failures.mkdir(exist_ok=True)
            (self.failures / ".gitignore").write_text("*\n")
        readable = re.sub(r"\W+", "_", test.split("::", 1)[-1], flags=re.ASCII)[:_READABLE_LENGTH].strip("_")
        path = self.failures / f"{readable or 'check'}--{_digest(test)}--{fingerprint(found)}.oplab"
        found.save(path)
        return path


def has_owner(path: str) -> bool:
    return bool(_OWNER.search(path))


def read(path: Path) -> Counterexample:
    from oplab.checker.report import saving

    return saving.load(path)


def fingerprint(found: Counterexample) -> str:
    """The same for two runs that end in the same failure on the same example, however they came to it."""
    example = found.example
    arrays = [array for array in (*example.arrays, *(example.upstream or ())) if array is not None]
    contents = [(array.strides, hashlib.sha256(array.tobytes()).digest()) for array in arrays]
    return _digest(repr((found.name, found.failure.part, found.failure.message, example, contents)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:10]


def _files_under(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*.oplab") if not path.is_dir())
