"""The door through which calling an operator reaches the runtime, which lies in a later layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oplab.operators.operator import Operator

Dispatcher = Callable[["Operator", tuple[Any, ...], dict[str, Any], str | None], Any]
"""Takes the operator, its inputs, all its attributes, and the device if the caller named one."""

call: Dispatcher


def install(dispatcher: Dispatcher) -> None:
    global call
    call = dispatcher
