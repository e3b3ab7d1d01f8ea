"""Other builds of a user's Numba kernels: serial with bounds checks, or plain Python.

A kernel is often a Python launcher around compiled loops, so a function is rebuilt with whatever it reaches.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import Any

from oplab.workers.walk import rebuilt, uses

_checked_builds: weakref.WeakKeyDictionary[Any, tuple[tuple[int, ...], Any]] = weakref.WeakKeyDictionary()


def _is_dispatcher(value: Any) -> bool:
    numba = sys.modules.get("numba.core.registry")
    return numba is not None and isinstance(value, numba.CPUDispatcher)


def bounds_checked(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """`function` with its Numba kernels serial and bounds-checked; `None` if it reaches none.

    Numba's own `boundscheck=True` misses overruns in parallel loops, which is why this build is serial.
    """
    build = rebuilt(function, lambda each, rebuild: _checked(each, rebuild) if _is_dispatcher(each) else each)
    return None if build is function else build


def interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with its Numba kernels as plain Python."""
    return rebuilt(function, lambda each, rebuild: rebuild(each.py_func) if _is_dispatcher(each) else each)


def _checked(dispatcher: Any, rebuild: Callable[[Any], Any]) -> Any:
    import numba

    # A notebook may have redefined a helper since the last check.
    helpers = tuple(id(each) for each in uses(dispatcher.py_func, frozenset())[0].values() if callable(each))
    cached = _checked_builds.get(dispatcher)
    if cached is None or cached[0] != helpers:
        options = {
            key: dispatcher.targetoptions[key] for key in ("error_model", "fastmath") if key in dispatcher.targetoptions
        }
        if dispatcher.targetoptions.get("parallel"):
            options["error_model"] = "numpy"  # as in parallel loops, where dividing by zero does not raise
        build = numba.jit(
            boundscheck=True,
            locals=dispatcher.locals,
            forceobj=not dispatcher.targetoptions.get("nopython", True),
            **options,
        )
        cached = _checked_builds[dispatcher] = (helpers, build(rebuild(dispatcher.py_func)))
    return cached[1]
