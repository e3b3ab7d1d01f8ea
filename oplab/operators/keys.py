"""Attributes as dictionary keys that are equal only where the attributes are interchangeable."""

from __future__ import annotations

from typing import Any

import numpy as np

_EXACT = frozenset({type(None), bool, int, str, bytes, type})


class NoKey(Exception):
    """The attribute is not plain data, so nothing can be said about what it equals."""


def attribute_key(value: Any) -> tuple[Any, ...]:
    """Unlike `==`, this tells 1 from 1.0 and `True`, and 0.0 from -0.0, and finds NaN equal to itself."""
    kind = type(value)
    if kind in _EXACT or isinstance(value, np.dtype):
        return kind, value
    if kind is float:
        return kind, value.hex()
    if kind is tuple or kind is list:
        return kind, *map(attribute_key, value)
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return kind, value.dtype, value.shape, value.tobytes()
    raise NoKey
