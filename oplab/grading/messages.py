"""What crosses to and from a solution's process: JSON, and the bytes of arrays. Nothing is unpickled."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from oplab.errors import FormatError
from oplab.formats.tensors import decode_dtype, encode_dtype

_LONGEST_HEADER = 1 << 20


def send(file: IO[bytes], fields: dict[str, Any], arrays: Sequence[np.ndarray] = ()) -> None:
    described = [[encode_dtype(each.dtype), each.shape] for each in arrays]
    file.write(json.dumps(fields | {"arrays": described}).encode() + b"\n")
    for array in arrays:
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    file.flush()


def receive(file: Any, most_bytes: float = math.inf) -> tuple[dict[str, Any], list[Any]]:
    """Raises `EOFError` if the other side has gone, and `ValueError` for anything that `send` would not write."""
    if not (line := file.readline(_LONGEST_HEADER)):
        raise EOFError
    try:
        fields, arrays = json.loads(line), []
        for name, shape in fields.pop("arrays"):
            dtype = decode_dtype(name)
            if (most_bytes := most_bytes - math.prod(map(int, shape)) * dtype.itemsize) < 0:
                raise ValueError(f"an array of shape {shape} is far larger than the problem's results")
            array = np.empty(shape, dtype)
            if file.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
                raise EOFError
            arrays.append(array)
    except (AttributeError, FormatError, KeyError, OverflowError, RecursionError, TypeError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None
    return fields, arrays
