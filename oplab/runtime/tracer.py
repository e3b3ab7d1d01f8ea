"""What a traced function gets in place of an array."""

from __future__ import annotations

from collections.abc import Iterator
from types import EllipsisType
from typing import Any, NoReturn, Protocol

import numpy as np

from oplab.errors import DefinitionError
from oplab.graph import Value
from oplab.operators import Operator, registry
from oplab.runtime.tensor import Tensor
from oplab.types import Shape


class Recording(Protocol):
    """What a tracer, and a call on one, need of the recorder that made it."""

    level: int

    def require_open(self) -> None: ...

    def apply(
        self, operator: Operator, operands: tuple[Any, ...], attrs: dict[str, Any], device: str | None
    ) -> Any: ...

    def data_of(self, tracer: Tracer) -> Any: ...


class Tracer(Tensor):
    """Records what is done to it."""

    __slots__ = ("recorder", "value")

    def __init__(self, recorder: Recording, value: Value) -> None:
        self.recorder = recorder
        self.value = value

    @property
    def dtype(self) -> np.dtype:
        return self.value.dtype

    @property
    def shape(self) -> Shape:
        return self.value.shape

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> Tracer:
        return registry.lookup("sum")(self, axis=axis, keepdims=keepdims)

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> Tracer:
        return registry.lookup("mean")(self, axis=axis, keepdims=keepdims)

    def max(self, axis: Any = None, *, keepdims: bool = False) -> Tracer:
        return registry.lookup("max")(self, axis=axis, keepdims=keepdims)

    def min(self, axis: Any = None, *, keepdims: bool = False) -> Tracer:
        return registry.lookup("min")(self, axis=axis, keepdims=keepdims)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        if function in (np.shape, np.ndim, np.size) and len(args) == 1 and not kwargs:
            return getattr(self, function.__name__)
        self._refuse(f"numpy.{function.__name__}")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        self._refuse("conversion to an array")

    def __float__(self) -> NoReturn:
        self._refuse("conversion to a float")

    def __iter__(self) -> Iterator[Tracer]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Tracer:
        """NumPy's basic indexing, or one array of row numbers."""
        if isinstance(index, Tracer | np.ndarray) and index.dtype.kind in "iu":
            return registry.lookup("gather")(self, index)
        entries = list(index) if isinstance(index, tuple) else [index]
        if any(
            isinstance(e, bool) or not isinstance(e, int | np.integer | slice | EllipsisType | None) for e in entries
        ):
            self._refuse("indexing by a mask, a list or several arrays")
        spare = self.ndim - sum(entry is not None and entry is not ... for entry in entries)
        if spare < 0 or entries.count(...) > 1:
            raise IndexError(f"{index!r} is too many indices for {self!r}")
        result, axis = self, 0
        for entry in entries:
            if entry is None:
                result = registry.lookup("expand_dims")(result, axis)
            elif isinstance(entry, int | np.integer):
                result = result._select(int(entry), axis)
                continue
            elif entry is not ... and entry != slice(None):
                step = 1 if entry.step is None else entry.step
                result = registry.lookup("slice")(result, entry.start, entry.stop, step, axis)
            axis += spare if entry is ... else 1
        return result

    def _select(self, position: int, axis: int) -> Tracer:
        size = self.shape[axis]
        if size is not None and not -size <= position < size:
            raise IndexError(f"index {position} is outside an axis of size {size} of {self!r}")
        return registry.lookup("squeeze")(registry.lookup("slice")(self, position, position + 1 or None, 1, axis), axis)

    def __bool__(self) -> bool:
        return bool(self.recorder.data_of(self))

    def _refuse(self, action: str) -> NoReturn:
        raise DefinitionError(
            f"{action} cannot be traced, and was applied to {self!r}; "
            "use oplab.ops, or make the function an operator with @oplab.op"
        )

    def __repr__(self) -> str:
        return f"<traced {self.value!r}>"
