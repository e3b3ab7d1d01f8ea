"""What a traced function gets in place of an array."""

from __future__ import annotations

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

    def __getitem__(self, index: Any) -> NoReturn:
        self._refuse("indexing")

    def __bool__(self) -> bool:
        return bool(self.recorder.data_of(self))

    def _refuse(self, action: str) -> NoReturn:
        raise DefinitionError(
            f"{action} cannot be traced, and was applied to {self!r}; "
            "use oplab.ops, or make the function an operator with @oplab.op"
        )

    def __repr__(self) -> str:
        return f"<traced {self.value!r}>"
