"""The door through which calling an operator reaches the runtime, which lies in a later layer."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oplab.operators.operator import Operator

Dispatcher = Callable[["Operator", tuple[Any, ...], dict[str, Any], str | None], Any]
"""Takes the operator, its inputs, all its attributes, and the device if the caller named one."""

call: Dispatcher
as_array: Callable[[Any], Any]
"""Like `np.asarray`, but leaves an array that is on a GPU there."""


def install(dispatcher: Dispatcher, converter: Callable[[Any], Any]) -> None:
    global call, as_array
    call, as_array = dispatcher, converter
