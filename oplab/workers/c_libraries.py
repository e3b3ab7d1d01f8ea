"""C libraries that are called through ctypes. A worker opens them again, which gives it none of their state."""

from __future__ import annotations

import ctypes
import os
import sys
import zlib
from typing import Any

import numpy as np

from oplab.workers.refusals import Unsendable
from oplab.workers.walk import is_installed

_POINTER: Any = vars(ctypes)["_Pointer"]
_FUNCTION: Any = vars(ctypes)["_CFuncPtr"]
_ADDRESSES = 1 << 40, 1 << 48
"""Words in this range are taken for pointers, which differ from process to process."""
_LOADED, _WRITABLE = 1, 2
opened: set[str] = set()
"""The user's libraries that this worker has opened."""


def reduce(value: Any) -> Any:
    if isinstance(value, ctypes.CDLL):
        declared = {name: each for name, each in vars(value).items() if isinstance(each, _FUNCTION)}
        return _open, _identity(value), declared
    if isinstance(value, _FUNCTION) and isinstance(library := (value._objects or {}).get("0"), ctypes.CDLL):
        declarations = {name: getattr(value, name) for name in ("argtypes", "restype", "errcheck")}
        return _function, (_identity(library), value.__name__, declarations)
    if isinstance(value, type) and issubclass(value, _POINTER) and hasattr(value, "_type_"):
        return ctypes.POINTER, (value._type_,)
    if isinstance(value, type) and value.__name__.startswith("ndpointer_"):
        return np.ctypeslib.ndpointer, tuple(getattr(value, f"_{x}_") for x in ("dtype", "ndim", "shape", "flags"))
    return NotImplemented


def _identity(library: ctypes.CDLL) -> tuple[Any, ...]:
    is_users = os.sep in (name := library._name or "") and not is_installed(name)
    return type(library), library._name, _contents(library) if is_users else None


def _open(kind: type[ctypes.CDLL], name: str, contents: int | None) -> ctypes.CDLL:
    library = kind(name)
    if contents is not None:
        opened.add(name)
        if _contents(library) != contents:
            raise Unsendable(f"{name} has been set up by a call, or has been rebuilt since it was loaded")
    return library


def _function(library: tuple[Any, ...], name: str, declarations: dict[str, Any]) -> Any:
    function = _open(*library)[name]
    for attribute, declared in declarations.items():
        if declared is not None or attribute == "restype":
            setattr(function, attribute, declared)
    return function


def _contents(library: ctypes.CDLL) -> int:
    """A checksum of its code and its variables as they are in memory. Only Linux says where that is."""
    if sys.platform != "linux" or ctypes.sizeof(ctypes.c_void_p) != 8:
        return 0
    # A handle points to a `link_map`, which starts with the address of the ELF header.
    base, checksum = ctypes.c_uint64.from_address(library._handle).value, 0
    header = np.frombuffer(ctypes.string_at(base, 64), "u2")
    table = ctypes.string_at(base + int(header[16:20].view("u8")[0]), 56 * int(header[28]))
    for kind, flags, _, address, _, _, size, _ in np.frombuffer(table, "u4,u4,u8,u8,u8,u8,u8,u8").tolist():
        if kind == _LOADED:
            words = np.frombuffer(ctypes.string_at(base + address // 8 * 8, size // 8 * 8), "u8")
            is_pointer = (_ADDRESSES[0] <= words) & (words < _ADDRESSES[1]) & bool(flags & _WRITABLE)
            checksum = zlib.crc32(np.where(is_pointer, 1, words).tobytes(), checksum)
    return checksum
