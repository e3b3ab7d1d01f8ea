"""What a traced function gets in place of an array."""

from __future__ import annotations

from collections.abc import Iterator
from types import EllipsisType
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from oplab.errors import DefinitionError
from oplab.graph import Value
from oplab.operators import registry
from oplab.operators.operands import Symbol
from oplab.types import Shape

if TYPE_CHECKING:
    from oplab.runtime.tracing import Recorder

_CATALOGUE_NAMES = {"absolute": "abs", "invert": "bitwise_not"}


class Tracer(Symbol, np.lib.mixins.NDArrayOperatorsMixin):
    """Records what is done to it. Python's operators and NumPy's ufuncs become the catalogue's of the same name."""

    __slots__ = ("recorder", "value")
    __hash__ = object.__hash__

    def __init__(self, recorder: Recorder, value: Value) -> None:
        self.recorder = recorder
        self.value = value

    @property
    def dtype(self) -> np.dtype:
        return self.value.dtype

    @property
    def shape(self) -> Shape:
        return self.value.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int | None:
        return self.value._known_type().size

    def __len__(self) -> int:
        if not self.shape or self.shape[0] is None:
            raise TypeError(f"{self!r} has no length that is known before it runs")
        return self.shape[0]

    @property
    def T(self) -> Tracer:
        return registry.lookup("transpose")(self)

    def astype(self, dtype: Any) -> Tracer:
        return registry.lookup("cast")(self, dtype=np.dtype(dtype))

    def reshape(self, *shape: Any) -> Tracer:
        return registry.lookup("reshape")(self, tuple(shape[0]) if shape and np.iterable(shape[0]) else shape)

    def sum(self, axis: Any = None, *, keepdims: bool = False) -> Tracer:
        return registry.lookup("sum")(self, axis=axis, keepdims=keepdims)

    def mean(self, axis: Any = None, *, keepdims: bool = False) -> Tracer:
        return registry.lookup("mean")(self, axis=axis, keepdims=keepdims)

    def max(self, axis: Any = None, *, keepdims: bool = False) -> Tracer:
        return registry.lookup("max")(self, axis=axis, keepdims=keepdims)

    def min(self, axis: Any = None, *, keepdims: bool = False) -> Tracer:
        return registry.lookup("min")(self, axis=axis, keepdims=keepdims)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        # `x += y` arrives with out=(x,). A traced value never changes, so Python just rebinds the name.
        if isinstance(options.get("out", [None])[0], Tracer) and options["out"][0] is operands[0]:
            del options["out"]
        operator = registry.find(_CATALOGUE_NAMES.get(ufunc.__name__, ufunc.__name__))
        if operator is None or method != "__call__" or options:
            self._refuse(f"numpy.{ufunc.__name__}" + (" writing into an array" if "out" in options else ""))
        return operator(*operands)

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
