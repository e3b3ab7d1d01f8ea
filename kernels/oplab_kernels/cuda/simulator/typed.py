"""Writes a function's typed form, as Numba's compiler has it, back into Python with every conversion spelt out."""

from __future__ import annotations

import ast
import inspect
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from numba.cuda import types
from numba.cuda.core import ir

from oplab_kernels.cuda.simulator.casts import BY_WIDTH, ON_INTEGERS, bare, cast_to
from oplab_kernels.cuda.simulator.memory import FromEnd
from oplab_kernels.cuda.simulator.simulation import Unsupported

_SYMBOLS: dict[Any, str] = {
    **{operator.add: "+", operator.sub: "-", operator.mul: "*", operator.and_: "&", operator.or_: "|"},
    **{operator.xor: "^", operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">="},
    **{operator.eq: "==", operator.ne: "!="},
}
"""Those that mean the same in Python, but for wrapping. They are written inline, which is faster."""
_END = object()


@dataclass(frozen=True, eq=False)
class Typed:
    function: FunctionType
    code: CodeType
    helpers: dict[str, Any]
    """What the code refers to by name: the simulator's functions, and the `Typed` forms of those that it calls."""
    captured: dict[str, Any]
    """The function's own globals, which a launch has yet to translate."""


def typed(function: FunctionType, compiled: Any) -> Typed:
    annotation = compiled.type_annotation
    if "simulated" not in vars(annotation):  # It lives as long as what was compiled.
        annotation.simulated = _Writer(function, compiled).written()
    return annotation.simulated


class _Writer:
    def __init__(self, function: FunctionType, compiled: Any) -> None:
        self.function, self.signature, annotation = function, compiled.signature, compiled.type_annotation
        self.blocks, self.types, self.signatures = annotation.blocks, annotation.typemap, annotation.calltypes
        self.helpers: dict[str, Any] = {}
        self.captured: dict[str, Any] = {}
        self._names: dict[str, str] = {}

    def written(self) -> Typed:
        """Python has no jump, so each block is a branch of one loop. Every statement keeps its line, for tracebacks."""
        parameters = ", ".join(f"_a{at}" for at in range(len(self.signature.args)))
        tree: Any = ast.parse(f"def f({parameters}):\n _at = {min(self.blocks)}\n while True: pass")
        branches = tree.body[0].body[1].body = []
        for label, block in sorted(self.blocks.items()):
            branch: Any = _parsed(f"if _at == {label}: pass", block.body[0].loc.line)[0]
            branch.body = [node for each in block.body for node in _parsed(self._statement(each), each.loc.line)]
            branches.append(branch)
        own = self.function.__code__
        for node in (tree.body[0], *tree.body[0].body, *ast.walk(tree.body[0].body[0])):
            _place(node, own.co_firstlineno)
        code = next(x for x in compile(tree, own.co_filename, "exec").co_consts if isinstance(x, CodeType))
        return Typed(self.function, code.replace(co_name=own.co_name), self.helpers, self.captured)

    def _name(self, variable: Any) -> str:
        return self._names.setdefault(variable.name, f"_v{len(self._names)}")

    def _helper(self, value: Any) -> str:
        self.helpers[name := f"_h{len(self.helpers)}"] = value
        return name

    def _as(self, text: str, kind: Any) -> str:
        return f"{self._helper(cast)}({text})" if (cast := cast_to(kind)) else text

    def _read(self, variable: Any, kind: Any = None) -> str:
        is_ready = kind is None or bare(kind) == bare(self.types[variable.name])
        return self._name(variable) if is_ready else self._as(self._name(variable), kind)

    def _statement(self, each: Any) -> str:
        match type(each).__name__:
            case "Assign":
                target, shown = self._name(each.target), each.target.name.partition(".")[0]
                for_debugger = f"{shown} = " if shown.isidentifier() else ""
                return f"{for_debugger}{target} = {self._value(each.value, self.types[each.target.name])}"
            case "SetItem" | "StaticSetItem":
                index = each.index if isinstance(each, ir.SetItem) else each.index_var
                is_number = isinstance(bare(self.types[each.value.name]), types.Number | types.Boolean)
                value = self._read(each.value, self.types[each.target.name].dtype if is_number else None)
                return f"{self._name(each.target)}[{self._name(index)}] = {value}"
            case "Branch":
                return f"_at = {each.truebr} if {self._name(each.cond)} else {each.falsebr}"
            case "Jump":
                return f"_at = {each.target}"
            case "Return":
                return f"return {self._read(each.value, self.signature.return_type)}"
            case "Print":
                return f"{self._helper(print)}({', '.join(map(self._name, self._positional(each)))})"
            case "StaticRaise":
                return f"raise {self._helper(each.exc_class)}(*{self._helper(each.exc_args or ())})"
            case "Del":
                return ""
        raise Unsupported(f"line {each.loc.line} of {self.function.__name__} has what the simulator does not run")

    def _value(self, value: Any, kind: Any) -> str:
        if isinstance(value, ir.Var):  # After a loop's last turn its item is `None`, and is still handed on.
            text = self._read(value, kind)
            return text if text.isidentifier() else f"None if {self._name(value)} is None else {text}"
        if isinstance(value, ir.Arg):
            given = self.signature.args[value.index]
            if isinstance(given, types.Omitted):
                return self._constant(given.value, kind)
            return f"_a{value.index}" if bare(given) == bare(kind) else self._as(f"_a{value.index}", kind)
        if not isinstance(value, ir.Expr):
            return self._constant(value.value, kind)
        signature = self.signatures.get(value)
        match value.op:
            case "binop" | "inplace_binop" | "unary":
                operands = [value.value] if value.op == "unary" else [value.lhs, value.rhs]
                function = value.immutable_fn if value.op == "inplace_binop" else value.fn
                text = self._operation(function, operands, signature)
                return text if bare(signature.return_type) == bare(kind) else self._as(text, kind)
            case "call":
                text = self._call(value, signature)
                text = self._as(text, signature.return_type)
                return text if bare(signature.return_type) == bare(kind) else self._as(text, kind)
            case "getitem" | "static_getitem":
                index = value.index if value.op == "getitem" else value.index_var
                text = f"{self._name(value.value)}[{self._name(index) if index else self._helper(value.index)}]"
                is_plain = isinstance(kind, types.Float) and getattr(self.types[value.value.name], "dtype", 0) == kind
                return text if is_plain else self._as(text, kind)
            case "getattr":
                owner, its_type = self._name(value.value), bare(self.types[value.value.name])
                if isinstance(its_type, types.Integer):  # for `.view`
                    owner = f"{self._helper(np.dtype(its_type.name).type)}({owner})"
                return self._as(f"{owner}.{value.attr}", kind)
            case "build_tuple":
                return f"({''.join(f'{each}, ' for each in map(self._read, value.items, kind))})"
            case "cast":
                return self._read(value.value, kind)
            case "exhaust_iter":
                return f"(*{self._name(value.value)},)"
            case "getiter":
                return f"{self._helper(iter)}({self._name(value.value)})"
            case "iternext":
                return f"{self._helper(next)}({self._name(value.value)}, {self._helper(_END)})"
            case "pair_first":
                item = self._name(value.value)
                return f"None if {item} is {self._helper(_END)} else {self._as(item, kind)}"
            case "pair_second":
                return f"{self._name(value.value)} is not {self._helper(_END)}"
            case "null" | "undef":
                return self._as("0", kind) if isinstance(kind, types.Number) else "None"
        raise Unsupported(f"line {value.loc.line} of {self.function.__name__} has what the simulator does not run")

    def _constant(self, value: Any, kind: Any) -> str:
        if isinstance(kind, types.NumberClass) and cast_to(kind.instance_type):
            return self._helper(np.dtype(kind.instance_type.name).type)
        if cast := cast_to(kind):
            return self._helper(_from_end(cast(value)))
        self.captured[name := f"_c{len(self.captured)}"] = value
        return name

    def _operation(self, function: Any, operands: Sequence[Any], signature: Any) -> str:
        texts, result = list(map(self._read, operands, signature.args)), bare(signature.return_type)
        kinds = set(map(bare, signature.args))
        if function is operator.invert and isinstance(result, types.Boolean):
            return f"not {texts[0]}"
        if function in _SYMBOLS and len(kinds) == 1:
            text = f" {_SYMBOLS[function]} ".join(texts)
            if isinstance(result, types.Integer):
                return f"_n if {result.minval} <= (_n := {text}) <= {result.maxval} else {self._as('_n', result)}"
            return text
        is_whole = all(isinstance(each, types.Integer) for each in kinds)
        function = ON_INTEGERS.get(function, function) if is_whole else function
        return self._as(f"{self._helper(function)}({', '.join(texts)})", result)

    def _positional(self, call: Any) -> list[Any]:
        """With a variable for each element of a starred argument."""
        arguments = list(call.args)
        for at, kind in enumerate(self.types[call.vararg.name] if call.vararg else ()):
            arguments.append(element := ir.Var(None, f"{call.vararg.name}[{at}]", call.loc))
            self._names[element.name] = f"{self._name(call.vararg)}[{at}]"
            self.types = {**self.types, element.name: kind}
        return arguments

    def _call(self, call: Any, signature: Any) -> str:
        callee, arguments = self.types[call.func.name], self._positional(call)
        key = getattr(callee, "typing_key", None)
        if isinstance(callee, types.NumberClass) or key in (bool, int, float):
            return self._name(arguments[0]) if arguments else "0"  # What the call gives is cast in any case.
        if found := _compiled_callee(callee, signature):
            return self._call_compiled(*found, arguments, dict(call.kws))
        kinds = (
            signature.args if len(signature.args) >= len(arguments) and key is not slice else [None] * len(arguments)
        )
        texts = [self._read(x, kind if isinstance(kind, types.Number) else None) for x, kind in zip(arguments, kinds)]  # noqa: B905
        if (name := getattr(key, "__name__", "")) in BY_WIDTH:
            return f"{self._helper(BY_WIDTH[name])}({texts[0]}, {bare(kinds[0]).bitwidth})"
        texts += [f"{name}={self._name(each)}" for name, each in call.kws]
        return f"{self._name(call.func)}({', '.join(texts)})"

    def _call_compiled(self, function: Any, compiled: Any, arguments: list[Any], keywords: dict[str, Any]) -> str:
        given, texts = (parameters := inspect.signature(function)).bind(*arguments, **keywords).arguments, []
        for name, kind in zip(parameters.parameters, compiled.signature.args, strict=True):
            if isinstance(each := given.get(name, () if isinstance(kind, types.BaseTuple) else None), tuple):
                texts.append(f"({''.join(f'{text}, ' for text in map(self._read, each, kind))})")
            else:
                texts.append("None" if each is None else self._read(each, kind))
        return f"{self._helper(typed(function, compiled))}({', '.join(texts)})"


def _compiled_callee(callee: Any, signature: Any) -> tuple[FunctionType, Any] | None:
    """For a device function, or one of the user's that `overload` or `register_jitable` has made known to Numba."""
    if isinstance(callee, types.RecursiveCall):
        raise Unsupported("a device function calls itself, which the simulator does not follow")
    dispatchers = [callee.dispatcher] if isinstance(callee, types.Dispatcher) else []
    key = getattr(callee, "typing_key", None)
    is_users = isinstance(key, FunctionType) and not key.__module__.startswith(("numba", "numpy"))
    for template in callee.templates if is_users else ():
        dispatchers += [each for each, _ in getattr(template, "_impl_cache", {}).values() if each]
    for dispatcher in dispatchers:
        for compiled in dispatcher.overloads.values():
            if getattr(compiled, "type_annotation", None) and compiled.signature.args == signature.args:
                return dispatcher.py_func, compiled
    if dispatchers or is_users:
        raise Unsupported(f"the simulator cannot look into {callee}")
    return None


def _from_end(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_from_end, value))
    return FromEnd(value) if type(value) is int and value < 0 else value


def _parsed(text: str, line: int) -> list[ast.stmt]:
    tree = ast.parse(text)
    for node in ast.walk(tree):
        _place(node, line)
    return tree.body


def _place(node: Any, line: int) -> None:
    node.lineno = node.end_lineno = max(line or 1, 1)
    node.col_offset = node.end_col_offset = 0
