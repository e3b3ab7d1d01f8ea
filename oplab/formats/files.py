"""The envelope around every binary oplab file: what kind it is, its version, and a checksum."""

from __future__ import annotations

import os
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from google.protobuf.message import DecodeError, EncodeError, Message

from oplab.errors import FormatError, OplabError
from oplab.formats.limits import require_affordable
from oplab.writing import write_atomically

Parsed = TypeVar("Parsed", bound=Message)
PathLike = str | os.PathLike[str]

MAGIC = b"\x89OPLAB\r\n"
"""As in PNG, the first byte and the line ending show when a file has been through a text conversion."""
MAX_PAYLOAD = 2**31 - 1
"""Bytes: protobuf's own limit."""
_HEADER = struct.Struct("<8s16sIQ")  # magic, kind, version, payload length
_CHECKSUM = struct.Struct("<I")  # CRC-32 of the header and the payload


class Contents(NamedTuple):
    kind: str
    version: int
    payload: bytes


def write(path: PathLike, kind: str, version: int, message: Message) -> None:
    try:
        payload = message.SerializeToString(deterministic=True)
    except EncodeError:
        payload = None
    if payload is None or len(payload) > MAX_PAYLOAD:
        raise FormatError(f"{path}: this {kind} is over the 2 GiB that one file holds; save it in parts")
    require_affordable(path, message, len(payload))
    header = _HEADER.pack(MAGIC, kind.encode("ascii"), version, len(payload))
    write_atomically(path, header, _CHECKSUM.pack(zlib.crc32(payload, zlib.crc32(header))), payload)


def has_envelope(path: PathLike) -> bool:
    """Whether a file is, or was before some damage, one of oplab's binary files."""
    with open(path, "rb") as file:
        return _resembles_magic(file.read(len(MAGIC)))


def _resembles_magic(start: bytes) -> bool:
    """A conversion drops the first byte, or makes up to three of it. A comment in a text graph may look like that."""
    return bool(re.match(rb"[^#]{0,3}OPLAB", start)) or MAGIC.startswith(start)


def read(path: PathLike) -> Contents:
    with open(path, "rb") as file:
        header, checksum = file.read(_HEADER.size), file.read(_CHECKSUM.size)
        if not _resembles_magic(header):
            raise FormatError(f"{path} is not an oplab file: it starts with {header[:8]!r}")
        if not MAGIC.startswith(header[: len(MAGIC)]):
            raise FormatError(f"{path} was converted as if it were text; copy it again in binary mode")
        if len(checksum) < _CHECKSUM.size:
            raise FormatError(f"{path} is truncated: it has only {len(header + checksum)} bytes; save or copy it again")
        _, kind, version, length = _HEADER.unpack(header)
        require_size(path)
        payload = file.read()
    if len(payload) < length:
        raise FormatError(f"{path} is truncated: it has {len(payload)} of its {length} bytes; save or copy it again")
    if checksum != _CHECKSUM.pack(zlib.crc32(payload, zlib.crc32(header))):
        raise FormatError(f"{path} is damaged: its checksum does not match; save or copy it again")
    return Contents(kind.rstrip(b"\0").decode("ascii", "replace"), version, payload)


def require_size(path: PathLike) -> None:
    if (size := os.path.getsize(path)) > _HEADER.size + _CHECKSUM.size + MAX_PAYLOAD:
        raise FormatError(f"{path} has {size:,} bytes, so it is not an oplab file: those have 2 GiB at most")


def load(path: PathLike, kind: str, newest: int, message: Parsed) -> Parsed:
    """Fills `message` from a file, which must be of this `kind` and no newer than the version `newest`."""
    contents = read(path)
    if contents.kind != kind:
        raise FormatError(f"{path} holds a {contents.kind}, not a {kind}; open it with oplab.load")
    require_version(path, kind, contents.version, newest)
    try:
        message.ParseFromString(contents.payload)
    except DecodeError as error:
        raise FormatError(f"{path} is damaged: {error}") from None
    require_affordable(path, message, len(contents.payload))
    return message


def require_version(source: PathLike, kind: str, version: int, newest: int) -> None:
    if version > newest:
        raise FormatError(
            f"{source} is a {kind} of format version {version}, and this release reads up to {newest}; upgrade oplab"
        )


@contextmanager
def converting(what: str) -> Iterator[None]:
    """Says, in any refusal, what was being read or written."""
    try:
        yield
    except (OplabError, UnicodeError) as error:
        raise FormatError(f"{what}: {error}") from None
