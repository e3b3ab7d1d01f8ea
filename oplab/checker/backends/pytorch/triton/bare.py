"""A bare `@triton.jit` kernel together with its grid, as a function of tensors."""

from __future__ import annotations

import inspect
from numbers import Integral
from typing import Any

from oplab.errors import DefinitionError


class BareKernel:
    """`launch` is a grid, a grid and a dict of further arguments, or a function of the arguments that gives either."""

    def __init__(self, kernel: Any, launch: Any, count: int, attributes: list[str]) -> None:
        """It is called with `count` arguments, its outputs included."""
        function = kernel
        while not inspect.isfunction(function):
            function = function.fn
        self.kernel, self.launch, self.__name__ = kernel, launch, function.__name__
        self.names = [name for name in kernel.arg_names if name not in attributes][:count]
        if launch is None:
            raise DefinitionError(
                f"{self.__name__} is a Triton kernel, so say how to launch it, as in launch=lambda {self.names[0]}: "
                f"(({self.names[0]}.shape[0],), {{'BLOCK': 128}}), or check the function that launches it"
            )
        Parameter = inspect.Parameter
        self.__signature__ = inspect.Signature(
            [
                *(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in self.names),
                *(Parameter(name, Parameter.KEYWORD_ONLY) for name in attributes),
            ]
        )

    def __call__(self, *given: Any, **attrs: Any) -> None:
        arguments = dict(zip(self.names, given, strict=True)) | attrs
        launch = self._evaluated(arguments) if callable(self.launch) else self.launch
        has_more = isinstance(launch, tuple) and len(launch) == 2 and isinstance(launch[1], dict)
        grid, further = launch if has_more else (launch, {})
        self.kernel[(grid,) if isinstance(grid, Integral) else grid](**arguments, **further)

    def blocks(self, attrs: dict[str, Any]) -> list[int]:
        """The numbers that the grid takes no account of, so that a size which fits in one may have to."""
        known = list(inspect.signature(self.launch).parameters) if callable(self.launch) else []
        if [name.lower() for name in known] == ["meta"]:
            return []
        return [value for name, value in attrs.items() if type(value) is int and name not in known]

    def _evaluated(self, arguments: dict[str, Any]) -> Any:
        wanted = list(inspect.signature(self.launch).parameters)
        if set(wanted) <= arguments.keys():
            return self.launch(*map(arguments.get, wanted))
        if [name.lower() for name in wanted] == ["meta"]:  # Triton's own form, which also sees the configuration
            return self.launch
        return self.launch(*list(arguments.values())[: len(wanted)])
