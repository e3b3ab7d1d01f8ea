"""The name scope and the device scope, which each thread has to itself."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

from oplab.caffe2.proto.caffe2_pb2 import DeviceOption

_names: ContextVar[str] = ContextVar("name scope", default="")
_device: ContextVar[DeviceOption | None] = ContextVar("device scope", default=None)


@contextmanager
def _holding(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def CurrentNameScope() -> str:
    return _names.get()


def CurrentDeviceScope() -> DeviceOption | None:
    return _device.get()


@contextmanager
def NameScope(prefix: str, reset: bool = False) -> Iterator[None]:
    with _holding(_names, ("" if reset else _names.get()) + (prefix and f"{prefix}/")):
        yield


@contextmanager
def DeviceScope(scope: DeviceOption | None, node_name: str | None = None) -> Iterator[None]:
    """The enclosing scope's node name is kept unless another is given, and so is its `extra_info`."""
    outer, option = _device.get() or DeviceOption(), DeviceOption()
    option.MergeFrom(scope or DeviceOption())
    if name := node_name or option.node_name or outer.node_name:
        option.node_name = name
    option.extra_info[:] = sorted([*option.extra_info, *outer.extra_info])
    with _holding(_device, option):
        yield


def EmptyNameScope() -> AbstractContextManager[None]:
    return _holding(_names, "")


def EmptyDeviceScope() -> AbstractContextManager[None]:
    return _holding(_device, None)
