"""A name for some code as it is now, which changes whenever its behaviour may have."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.util
import io
import os
import pickletools
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from oplab.workers.parcel import Packing
from oplab.workers.refusals import Unsendable
from oplab.workers.walk import home_of, is_installed, is_users, names_in

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}(--?\d+)?")
"""cloudpickle gives each class one, and Numba each kernel, which differ from run to run."""
_CODE_SUFFIXES = (".py", ".so", ".pyd", ".dylib", ".dll", ".c", ".cpp", ".cu", ".cuh", ".h")


def digest_of(content: Any) -> str | None:
    """Of all that a worker would be sent, and of the files that it would read itself. `None` if it cannot be sent."""
    try:
        parcel, shared = Packing(content, with_random_state=False).pack()  # Each process has its own.
    except Unsendable:
        return None
    digest, files, stream = hashlib.sha256(), set(_files_of(shared.objects)), io.BytesIO(parcel.data)
    while stream.tell() < len(parcel.data):  # It is several pickles in a row.
        for code, argument, _ in pickletools.genops(stream):
            if isinstance(argument, str) and os.path.isfile(argument):  # such as a C library, or a table
                files.add(argument)
            if isinstance(argument, bytes | bytearray):
                digest.update(argument)
            elif code.name != "FRAME" and not (isinstance(argument, str) and _UUID.fullmatch(argument)):
                digest.update(f"{code.name} {argument!a}".encode())
    for file in sorted(files):
        with contextlib.suppress(OSError):
            digest.update(ascii((file, (status := os.stat(file)).st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()


def _files_of(objects: Any) -> Iterator[str]:
    """Each installed library's record; and the code of oplab and of the user's packages, imported yet or not."""
    for folder in filter(is_installed, sys.path):
        yield from map(str, Path(folder).glob("*.dist-info/RECORD"))
    functions = [each for each in objects if isinstance(each, FunctionType) and is_users(home_of(each))]
    names = {"oplab", "oplab_kernels", *(each.__name__ for each in objects if isinstance(each, ModuleType))}
    names = names.union(map(home_of, functions), *(names_in(each.__code__) for each in functions))
    for package in {name.partition(".")[0] for name in names} - {"", "__main__"}:
        with contextlib.suppress(ImportError, ValueError):
            if spec := importlib.util.find_spec(package):
                yield from [spec.origin] if spec.origin else []
                for folder in (each for each in spec.submodule_search_locations or () if not is_installed(each)):
                    if spec.origin or package in sys.modules:  # Any folder passes for a namespace package.
                        yield from (str(path) for path in Path(folder).rglob("*") if path.suffix in _CODE_SUFFIXES)
