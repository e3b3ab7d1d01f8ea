"""What a traced function gets in place of an array."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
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


@dataclass
class _Memory:
    """What a NumPy array would share with its views."""

    writes: int = 0


class Tracer(Tensor):
    """Records what is done to it. `x += y` shows under every name of `x`, as in NumPy; other views are then refused."""

    __slots__ = ("_memory", "_value", "_writes", "is_number", "recorder")

    def __init__(self, recorder: Recording, value: Value) -> None:
        self.recorder, self._value = recorder, value
        self._memory, self._writes = _Memory(), 0
        self.is_number = False
        """Whether NumPy would have a scalar here, which nothing changes in place."""

    @property
    def value(self) -> Value:
        if self._writes != self._memory.writes:
            raise DefinitionError(
                f"{self!r} shares memory with an array that was since updated in place, which cannot be traced; "
                "write x = x + y for x += y, or take a .copy() first"
            )
        return self._value

    @property
    def dtype(self) -> np.dtype:
        return self._value.dtype

    @property
    def shape(self) -> Shape:
        return self._value.shape

    def copy(self) -> Tracer:
        return Tracer(self.recorder, self.value)._as_number(self.is_number)

    def _overwritten(self, result: Tracer) -> Tracer:
        if self.is_number:
            return result
        self._memory.writes += 1
        self.recorder, self._value, self._writes = result.recorder, result.value, self._memory.writes
        return self

    def _as_number(self, is_number: bool = True) -> Tracer:
        self.is_number = is_number and not getattr(self._value.type, "shape", True)
        return self

    def _view(self, result: Tracer) -> Tracer:
        view = result.copy()
        if not self.is_number:
            view._memory, view._writes = self._memory, self._writes
        return view._as_number(self.is_number)

    @property
    def T(self) -> Tracer:
        return self._view(super().T)

    def reshape(self, *shape: Any) -> Tracer:
        return self._view(super().reshape(*shape))

    def astype(self, dtype: Any) -> Tracer:
        return super().astype(dtype)._as_number(self.is_number)

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> Tracer:
        return registry.lookup("sum")(self, axis=axis, keepdims=keepdims)._as_number()

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> Tracer:
        return registry.lookup("mean")(self, axis=axis, keepdims=keepdims)._as_number()

    def max(self, axis: Any = None, *, keepdims: bool = False) -> Tracer:
        return registry.lookup("max")(self, axis=axis, keepdims=keepdims)._as_number()

    def min(self, axis: Any = None, *, keepdims: bool = False) -> Tracer:
        return registry.lookup("min")(self, axis=axis, keepdims=keepdims)._as_number()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        result = super().__array_ufunc__(ufunc, method, *operands, **options)
        return result if result is operands[0] else result._as_number()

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
        return result.copy()._as_number() if not result.shape and ... not in entries else self._view(result)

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
        return f"<traced {self._value!r}>"
