"""The source of a lambda or a closure, with the values that it has captured written in."""

from __future__ import annotations

import ast
import copy
import dis
import functools
import linecache
import sysconfig
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

Definition = ast.Lambda | ast.FunctionDef
_LIBRARIES = tuple(sysconfig.get_path(each) for each in ("stdlib", "purelib", "platlib"))
"""A wrapper from there, such as a compiler's, works only with its library's own state."""


class NoSource(Exception):
    """A function cannot be written so that it does the same elsewhere."""


def source_of(
    function: FunctionType, write: Callable[[str, Any, bool], str], fresh: Callable[[str], str]
) -> tuple[str, list[str]]:
    """An expression for `function`, and the lines that must come first.

    `write(name, value, is_global)` gives an expression for a value that it uses, and `fresh(name)` a free name.
    """
    if function.__code__.co_filename.startswith(_LIBRARIES):
        raise NoSource
    node = copy.deepcopy(_definition(function.__code__))
    body: list[Any] = node.body if isinstance(node.body, list) else [node.body]
    if any(isinstance(each, ast.Global | ast.Nonlocal) for each in ast.walk(node)):
        raise NoSource
    closure = function.__code__.co_freevars
    captured = {name: _parsed(write(name, value, name not in closure)) for name, value in _captured(function).items()}
    _require_unshadowed(node, captured)
    body = [_Substitution(captured).visit(each) for each in body]

    # What the definition evaluated may since have changed, or be out of reach.
    arguments, by_keyword = node.args, function.__kwdefaults__ or {}
    arguments.defaults = [_parsed(write("default", each, False)) for each in function.__defaults__ or ()]
    arguments.kw_defaults = [
        _parsed(write(each.arg, by_keyword[each.arg], False)) if each.arg in by_keyword else None
        for each in arguments.kwonlyargs
    ]
    if isinstance(node, ast.Lambda):
        return ast.unparse(ast.Lambda(arguments, body[0])), []
    for each in ast.walk(arguments):
        if isinstance(each, ast.arg):
            each.annotation = None
    node.name, node.body, node.decorator_list, node.returns = fresh(node.name), body, [], None
    return node.name, [ast.unparse(node)]


@functools.lru_cache(maxsize=4)
def _definitions(source: str) -> list[Definition]:
    try:
        return [each for each in ast.walk(ast.parse(source)) if isinstance(each, Definition)]
    except (SyntaxError, ValueError):
        return []


def _definition(code: CodeType) -> Definition:
    """A line may hold several lambdas, so it takes the places of the instructions to tell which is meant."""
    places = {(line, column) for line, _, column, end in code.co_positions() if line and end}

    def is_it(node: Definition) -> bool:
        if isinstance(node, ast.FunctionDef):
            first = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            return (node.name, first) == (code.co_name, code.co_firstlineno)
        start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
        is_here = (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno)
        return (
            is_here
            and any(start <= place <= end for place in places)
            and all(
                (node.lineno, node.col_offset) <= place <= (node.end_lineno, node.end_col_offset) for place in places
            )
        )

    if not (found := list(filter(is_it, _definitions("".join(linecache.getlines(code.co_filename)))))):
        raise NoSource
    return found[-1]


def _captured(function: FunctionType) -> dict[str, Any]:
    """Its closure, and the globals that it reads."""
    values = {
        name: function.__globals__[name] for name in _globals_of(function.__code__) if name in function.__globals__
    }
    try:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
    except ValueError:  # one was never assigned
        raise NoSource from None
    return values | dict(zip(function.__code__.co_freevars, cells, strict=True))


def _globals_of(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _globals_of(each)


def _parsed(expression: str) -> ast.expr:
    return ast.parse(expression, mode="eval").body


def bound_in(tree: ast.AST) -> set[str]:
    nodes = list(ast.walk(tree))
    stored = {each.id for each in nodes if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load)}
    return stored | {each.arg for each in nodes if isinstance(each, ast.arg)}


def _require_unshadowed(node: Definition, captured: dict[str, ast.expr]) -> None:
    """Neither a name that is replaced, nor one that replaces it, may mean something else inside."""
    bound = bound_in(node)
    for name, expression in captured.items():
        used = {each.id for each in ast.walk(expression) if isinstance(each, ast.Name)} - bound_in(expression)
        if used != {name} and bound & {name, *used}:
            raise NoSource


class _Substitution(ast.NodeTransformer):
    def __init__(self, expressions: dict[str, ast.expr]) -> None:
        self.expressions = expressions

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.expressions.get(node.id, node) if isinstance(node.ctx, ast.Load) else node
