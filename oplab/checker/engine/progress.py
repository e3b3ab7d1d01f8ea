"""A progress bar that appears only once a check has taken a while, and only where somebody is watching."""

from __future__ import annotations

import sys
import time
from functools import partial
from typing import Any

_PATIENCE_SECONDS = 2.0


class Progress:
    def __init__(self, name: str, total: int) -> None:
        self.name, self.total = name, total
        self._due = time.monotonic() + _PATIENCE_SECONDS
        self._bar: Any = None
        self._output: Any = None

    def show(self, done: int, doing: str = "") -> None:
        done = min(done, self.total)
        if self._bar is None:
            if time.monotonic() < self._due or not ("ipykernel" in sys.modules or sys.stderr.isatty()):
                return
            from tqdm.auto import tqdm

            bar = partial(
                tqdm, desc=self.name, total=self.total, initial=done, unit=" examples", leave=False, miniters=0
            )
            if (notebook := sys.modules.get("tqdm.notebook")) and issubclass(tqdm, notebook.tqdm):
                from IPython.display import display

                self._bar = bar(display=False)
                self._output = display(self._bar.container, display_id=True)
            else:
                self._bar = bar()
        self._bar.set_postfix_str(doing, refresh=False)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.total = None  # a notebook keeps an unfinished bar on screen, in red
            self._bar.close()
        if self._output is not None:  # A closed widget stays in the notebook, as "model not found" after a reload.
            self._output.update({"text/plain": ""}, raw=True)
