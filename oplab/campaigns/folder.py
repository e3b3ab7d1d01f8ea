"""A campaign's folder: the counterexamples found, and `progress.json` for as long as it is unfinished."""

from __future__ import annotations

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from oplab.checker.engine.scan import Scan
from oplab.checker.model import settings
from oplab.checker.model.case import Case
from oplab.checker.model.report import Counterexample
from oplab.errors import DefinitionError, FormatError
from oplab.workers.digest import digest_of
from oplab.writing import write_atomically

VERSION = 2


class Folder:
    """With no folder it keeps nothing."""

    def __init__(self, folder: str | os.PathLike[str] | None, seed: int | None, examples: int) -> None:
        self.folder = None if folder is None else Path(folder)
        self.examples = examples
        self.seed = settings.current().chosen_seed() if seed is None else seed
        self.targets: dict[str, Any] = {}
        self._code: str | None = None
        """The digest of the target whose turn it is."""
        if self.folder is None:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        self.path = self.folder / "progress.json"
        if self.path.exists():
            self._resume(seed)

    def _resume(self, seed: int | None) -> None:
        from oplab.formats import files  # It loads protobuf.

        try:
            state = json.loads(self.path.read_bytes())
            files.require_version(self.path, "campaign", state["version"], VERSION)
            self.seed, examples, self.targets = int(state["seed"]), state["examples"], dict(state["targets"])
        except FormatError:
            raise
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise self._damaged(error) from None
        if examples != self.examples or seed not in (None, self.seed):
            raise DefinitionError(
                f"{self.folder} holds an unfinished campaign with seed={self.seed} and examples={examples}; "
                f"pass those to resume it, or delete {self.path.name} to start again"
            )

    def _stem(self, name: str) -> str:
        return f"{re.sub(r'[^A-Za-z0-9_]+', '-', name)[:60].strip('-')}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"

    def saved(self, name: str) -> list[Counterexample]:
        from oplab.checker.report import saving

        paths = self.folder.glob(f"{self._stem(name)}-*.oplab") if self.folder else ()
        return [saving.load(path) for path in sorted(paths)]

    def save(self, found: Counterexample) -> None:
        if self.folder:
            paths = (self.folder / f"{self._stem(found.name)}-{number:03}.oplab" for number in range(1, 1 << 31))
            found.save(next(path for path in paths if not path.exists()))

    def restore(self, case: Case, seed: int, scan: Scan) -> list[str]:
        """Progress belongs to the code that earned it. Gives what the report should say of it."""
        self._code = digest_of((case, seed)) if self.folder else None
        if not (state := self.targets.get(case.name)):
            return []
        if not (self._code and isinstance(state, dict) and state.get("code") == self._code):
            return ["started again, as the examples that ran earlier may have run on other code"]
        try:
            scan.drawn, scan.failed = int(state["drawn"]), int(state["failed"])
            scan.coverage.absorb(state["coverage"])
        except (ValueError, KeyError, TypeError) as error:
            raise self._damaged(error) from None
        return [f"resumed: {scan.coverage.examples} of the examples ran earlier, on the same code"]

    def _damaged(self, error: Exception) -> FormatError:
        return FormatError(f"{self.path} is damaged ({error!r}); delete it to start again, keeping the findings")

    def record(self, name: str, scan: Scan) -> None:
        if self.folder:
            self.targets[name] = {
                "code": self._code,
                "drawn": scan.drawn,
                "failed": scan.failed,
                "coverage": scan.coverage.as_data(),
            }
            state = {"version": VERSION, "seed": self.seed, "examples": self.examples, "targets": self.targets}
            write_atomically(self.path, json.dumps(state).encode())

    def forget(self, name: str) -> None:
        self.targets.pop(name, None)

    def finish(self) -> None:
        if self.folder:
            self.path.unlink(missing_ok=True)
