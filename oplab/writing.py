"""Saves a file whole, or not at all."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], *chunks: bytes) -> None:
    """A failure leaves any earlier file as it was. A pipe or a device is written to, and never replaced."""
    try:
        if _is_stream(path):
            with open(path, "ab") as file:
                file.writelines(chunks)
        else:
            _replace(Path(os.path.realpath(path)), chunks)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _is_stream(path: str | os.PathLike[str]) -> bool:
    """`/dev/stdout` is one even where the shell has led it to a file."""
    is_descriptor = os.path.abspath(path).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/"))
    return is_descriptor or (os.path.exists(path) and not os.path.isfile(path))


def _replace(target: Path, chunks: tuple[bytes, ...]) -> None:
    partial = target.with_name(f".oplab-{secrets.token_hex(8)}.partial")
    try:
        nameless = _nameless_file(target.parent)
        with open(partial, "xb") if nameless is None else open(nameless, "wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
            if nameless is not None:  # Only with a `src_dir_fd`, which goes unused, does Python follow the link.
                os.link(f"/proc/self/fd/{nameless}", partial, src_dir_fd=nameless)
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _nameless_file(folder: Path) -> int | None:
    """Of such a file not even a killed process leaves anything behind. Most of Linux's file systems have them."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None
