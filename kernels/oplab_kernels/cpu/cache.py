"""Compiled loops on disk. The cache only saves time, so no trouble with it is an error.

Numba keeps one index for a function's signatures and numbers their files. Two processes that compile different
signatures at once take the same number, and one then runs the other's code. Here each signature has its own index.
"""

from __future__ import annotations

import contextlib
import hashlib
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile


class _Cache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._stamp = self._impl.locator.get_source_stamp()

    def _choose_files(self, signature: Any, codegen: Any) -> None:
        """Numba's compiler lock is held."""
        key = hashlib.sha256(
            repr((self._index_key(signature, codegen), self._stamp, numba.__version__)).encode()
        ).hexdigest()[:16]
        # Numba writes the index before the code, so the source's stamp is in the name too: old code is never met.
        self._cache_file = IndexDataCacheFile(self.cache_path, f"{self._impl.filename_base}.{key}", self._stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        self._choose_files(signature, context.codegen())
        with contextlib.suppress(Exception):  # A damaged pickle may raise anything.
            return super().load_overload(signature, context)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._choose_files(signature, compiled.codegen)
        with contextlib.suppress(OSError):
            self.flush()  # or a damaged index would be read again
            super().save_overload(signature, compiled)


def stamp_of(function: Any) -> tuple[str, bytes]:
    """Changes with the function's file."""
    return function.__module__, hashlib.sha256(Path(function.__code__.co_filename).read_bytes()).digest()


def cached(dispatcher: Any) -> Any:
    with contextlib.suppress(RuntimeError):  # Numba found no folder that it can write to.
        dispatcher._cache = _Cache(dispatcher.py_func)
    return dispatcher
