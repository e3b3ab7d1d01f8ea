"""The source of an operator that was defined in a notebook, with what it uses, so that a file can define it again."""

from __future__ import annotations

import ast
import inspect
import symtable
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

from oplab.checker.report.replay import CodeWriter
from oplab.errors import DefinitionError
from oplab.operators import Operator
from oplab.operators.kernel import Hook


class SourceWriter(CodeWriter):
    """Writes out the definition of whatever cannot be imported, where a `CodeWriter` would only name it."""

    def __init__(self) -> None:
        super().__init__({})
        self.definitions: list[str] = []
        self._bound: set[str] = {"np", "oplab"}

    def name_of(self, value: Any) -> str:
        function = value.definition if isinstance(value, Operator) else getattr(value, "py_func", value)
        if isinstance(value, Operator) and value.built_in:
            return super().name_of(value)
        if not inspect.isfunction(function) or _is_importable(value, function):
            return self._imported(value) or _refuse(value)
        if function.__name__ not in self._bound:
            self._bound.add(function.__name__)
            self.taken.add(function.__name__)
            self._define_operator(value) if isinstance(value, Operator) else self._define(function)
        return function.__name__

    def _define_operator(self, operator: Operator) -> None:
        name = operator.definition.__name__
        if not self._define(operator.definition) or len(operator.signatures) > 1:
            _refuse(operator)
        for device, kernel in operator.kernels.items():
            function = getattr(kernel.hook.function, "py_func", kernel.hook.function)
            if inspect.isfunction(function) and f"@{name}.kernel" in _source(function):
                self._define(function)
            else:
                self.definitions.append(f"{name}.kernel({device!r})({self.name_of(kernel.hook.function)})")
        for rule in vars(operator).values():
            if isinstance(rule, Hook) and not self._define(rule.function):
                _refuse(operator)

    def _define(self, function: Any) -> bool:
        """Writes a function after all that it uses. Says whether it has a decorator."""
        source = _source(function)
        scope = {**function.__globals__, **inspect.getclosurevars(function).nonlocals}
        for name in dict.fromkeys(_global_names(symtable.symtable(source, "", "exec"))):
            if name in scope and name not in self._bound:
                self._bind(name, scope[name])
        self.definitions.append(source.rstrip())
        return bool(getattr(ast.parse(source).body[0], "decorator_list", None))

    def _bind(self, name: str, value: Any) -> None:
        if inspect.ismodule(value):
            package, _, module = value.__name__.rpartition(".")
            alias = "" if name == module else f" as {name}"
            self.imports.append(f"from {package} import {module}{alias}" if package else f"import {module}{alias}")
        elif (expression := self.value(value)) != name:
            self.definitions.append(f"{name} = {expression}")
        self._bound.add(name)
        self.taken.add(name)


def _is_importable(value: Any, function: Any) -> bool:
    module = sys.modules.get(function.__module__) if function.__module__ != "__main__" else None
    return getattr(module, function.__name__, None) is value


def _source(function: Any) -> str:
    try:
        return _refuse(function) if function.__name__ == "<lambda>" else textwrap.dedent(inspect.getsource(function))
    except (OSError, TypeError):
        return _refuse(function)


def _global_names(table: symtable.SymbolTable) -> Iterator[str]:
    yield from (each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced())
    for child in table.get_children():
        yield from _global_names(child)


def _refuse(value: Any) -> str:
    name = getattr(value, "__name__", type(value).__name__)
    raise DefinitionError(f"{name} cannot be written out as source; define the operator in a module, and import it")
