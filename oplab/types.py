"""What is known about a tensor without its data, and the dtypes that oplab handles."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from oplab.errors import DTypeError, InputError

Shape = tuple[int | None, ...]

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOAT_DTYPES = (np.dtype("float32"), np.dtype("float64"), np.dtype("float16"), BFLOAT16)
"""Those that the catalogue computes in."""
FLOAT8_DTYPES = tuple(
    np.dtype(f"float8_{name}") for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e4m3", "e3m4", "e8m0fnu")
)
_FLOATS = frozenset(FLOAT_DTYPES)
_INEXACT = frozenset({*FLOAT_DTYPES, *FLOAT8_DTYPES, np.dtype("complex64"), np.dtype("complex128")})


def as_dtype(dtype: Any) -> np.dtype:
    """`np.dtype`, with an error that says what would do."""
    try:
        return np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        raise DTypeError(f"{dtype!r} is not a dtype; use a name such as 'float32', 'bfloat16' or 'int64'") from None


def unmasked(value: Any) -> Any:
    """`value`, unless NumPy would drop a mask in making a plain array of it."""
    if isinstance(value, list | tuple):
        if any(issubclass(kind, list | tuple | np.ndarray) for kind in set(map(type, value))):
            for each in value:
                unmasked(each)
    elif isinstance(value, np.ndarray) and type(value) is not np.ndarray and np.ma.is_masked(value):
        raise InputError(
            f"a masked array hides {np.ma.count_masked(value)} of its {value.size} elements, and oplab has no masks; "
            "use x.filled(value) or x.compressed()"
        )
    return value


def is_float(dtype: np.dtype) -> bool:
    return dtype in _FLOATS


def is_inexact(dtype: np.dtype) -> bool:
    """Whether it rounds: a float, a float8 or a complex dtype. The checker takes them all."""
    return dtype in _INEXACT


def widest(dtype: np.dtype) -> np.dtype:
    """float64 or complex128 for a dtype that rounds; any other as it is."""
    return np.dtype("complex128" if dtype.kind == "c" else "float64") if is_inexact(dtype) else dtype


def dtype_beside(dtype: np.dtype, number: float) -> np.dtype:
    """What a Python number becomes beside an array. NumPy has this rule for its own floats, but not for bfloat16."""
    return dtype if is_float(dtype) else np.result_type(dtype, number)


def kind_of(dtype: np.dtype) -> str:
    """The family of a dtype, in the word that messages use."""
    if is_float(dtype):
        return "float"
    return {"i": "integer", "u": "integer", "b": "boolean", "S": "byte-string"}.get(dtype.kind, str(dtype))


def dtype_name(dtype: np.dtype) -> str:
    """A short name that `np.dtype` reads back."""
    return f"S{dtype.itemsize}" if dtype.kind == "S" else str(dtype)


def sizes_agree(first: int | None, second: int | None) -> bool:
    """Whether two sizes can be equal. An unknown size can equal anything."""
    return first is None or second is None or first == second


def shapes_agree(first: Shape, second: Shape) -> bool:
    return first == second or (len(first) == len(second) and all(map(sizes_agree, first, second)))


def format_shape(shape: Shape) -> str:
    return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"


@dataclass(frozen=True, slots=True, init=False)
class TensorType:
    """A dtype and a shape. A size is `None` where it depends on data.

    >>> TensorType("float32", (2, None))
    float32[2, ?]
    """

    dtype: np.dtype
    shape: Shape

    def __init__(self, dtype: Any, shape: Shape | list[int | None]) -> None:
        object.__setattr__(self, "dtype", dtype if isinstance(dtype, np.dtype) else as_dtype(dtype))
        object.__setattr__(self, "shape", tuple(shape))

    @classmethod
    def of(cls, tensor: Any) -> TensorType:
        """The type of anything that has a dtype and a shape."""
        return cls(tensor.dtype, tensor.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int | None:
        count = 1
        for size in self.shape:
            if size is None:
                return 0 if 0 in self.shape else None
            count *= size
        return count

    def __repr__(self) -> str:
        return dtype_name(self.dtype) + format_shape(self.shape)
