"""Hypothesis, turned inside out: it proposes values, and the caller says which of them fail.

Hypothesis runs in a thread of its own. That lets a check run inside another `@given`, and leaves the caller's thread
to Ctrl-C.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any, Generic, TypeVar

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis.errors import Flaky, Unsatisfiable
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, HypothesisProvider
from hypothesis.strategies import SearchStrategy

T = TypeVar("T")

# Under its own name, Hypothesis makes four examples in five by copying one choice of the last over another, which
# leaves few different sizes and layouts. As an alternative backend it draws each example afresh, and shrinks as ever.
_INDEPENDENT = "oplab-independent"
AVAILABLE_PROVIDERS[_INDEPENDENT] = f"{__name__}._Provider"


class _Provider(HypothesisProvider):
    # Hypothesis would parse every module of the project for constants, for seconds. No choice is wide enough for one.
    _local_constants: Any = SimpleNamespace(set_for_type=lambda kind: ())


class _Failed(Exception):
    pass


class _Abandoned(BaseException):
    """Not an `Exception`, so that Hypothesis lets it through."""


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Threads are reused, because Hypothesis collects all garbage on each new one. A forked process needs its own."""
    return ThreadPoolExecutor(1000, thread_name_prefix="oplab-hypothesis")


class Drawing(Generic[T]):
    """Iterate for values. After `fail()`, the following ones are Hypothesis's attempts to shrink the last."""

    def __init__(self, strategy: SearchStrategy[T | None], seed_value: int, examples: int, independent: bool) -> None:
        """A draw of `None` is left out."""
        self._proposals: SimpleQueue[tuple[Any] | BaseException | None] = SimpleQueue()
        self._answers: SimpleQueue[bool | None] = SimpleQueue()
        self._failed = False
        self._arguments = strategy, seed_value, examples, _INDEPENDENT if independent else "hypothesis"

    def fail(self) -> None:
        self._failed = True

    def __enter__(self) -> Drawing[T]:
        self._running = _threads(os.getpid()).submit(self._run, *self._arguments)
        return self

    def __exit__(self, *_: object) -> None:
        self._answers.put(None)
        self._running.result()

    def __iter__(self) -> Iterator[T]:
        while (proposal := self._proposals.get()) is not None:
            if isinstance(proposal, BaseException):
                raise proposal
            self._failed = False
            yield proposal[0]
            self._answers.put(self._failed)

    def _run(self, strategy: SearchStrategy[Any], seed_value: int, examples: int, backend: str) -> None:
        @seed(seed_value)
        @settings(
            settings.get_profile("default"),
            backend=backend,
            database=None,
            deadline=None,
            max_examples=examples,
            report_multiple_bugs=False,
            verbosity=Verbosity.quiet,
            phases=[Phase.generate, Phase.shrink],
            suppress_health_check=list(HealthCheck),
        )
        @given(strategy)
        def propose(value: Any) -> None:
            if value is None:
                return
            self._proposals.put((value,))
            answer = self._answers.get()
            if answer is None:
                raise _Abandoned
            if answer:
                raise _Failed

        try:
            propose()
        except (_Failed, _Abandoned, Flaky, Unsatisfiable):
            pass  # the caller has seen every value, and draws its own conclusions
        except BaseException as error:
            self._proposals.put(error)
        self._proposals.put(None)
