"""What traced values and device arrays have in common with NumPy's arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from oplab.operators import registry
from oplab.operators.operands import Symbol
from oplab.types import Shape, TensorType

_CATALOGUE_NAMES = {"absolute": "abs", "invert": "bitwise_not"}


class Tensor(Symbol, np.lib.mixins.NDArrayOperatorsMixin):
    """Python's operators and NumPy's ufuncs become the catalogue's of the same name."""

    __slots__ = ()
    __hash__ = object.__hash__

    if TYPE_CHECKING:

        @property
        def shape(self) -> Shape: ...

        def copy(self) -> Self: ...

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int | None:
        return TensorType(bool, self.shape).size

    def __len__(self) -> int:
        if not self.shape or self.shape[0] is None:
            raise TypeError(f"{self!r} has no length that is known before it runs")
        return self.shape[0]

    @property
    def T(self) -> Self:
        return registry.lookup("transpose")(self)

    def astype(self, dtype: Any) -> Self:
        return registry.lookup("cast")(self, dtype=np.dtype(dtype))

    def reshape(self, *shape: Any) -> Self:
        return registry.lookup("reshape")(self, tuple(shape[0]) if shape and np.iterable(shape[0]) else shape)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        is_in_place = isinstance(operands[0], Tensor) and options.get("out", [None])[0] is operands[0]  # as in x += y
        if is_in_place:
            del options["out"]
        operator = registry.find(_CATALOGUE_NAMES.get(ufunc.__name__, ufunc.__name__))
        if operator is None or method != "__call__" or options:
            self._refuse(f"numpy.{ufunc.__name__}" + (" writing into an array" if "out" in options else ""))
        result = operator(*operands)
        # NumPy refuses to change an array's type in place, so then there is nothing to agree with.
        fits = is_in_place and all(getattr(result, x, 0) == getattr(operands[0], x, 0) for x in ("dtype", "shape"))
        return operands[0]._overwritten(result) if fits else result

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        self._refuse("assignment to elements")

    def _overwritten(self, result: Any) -> Any:
        raise NotImplementedError

    def _refuse(self, action: str) -> NoReturn:
        raise NotImplementedError
