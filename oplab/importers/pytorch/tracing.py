"""From an exported program to a graph."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from oplab.checker.backends.pytorch.tensors import NUMPY_DTYPES, to_array
from oplab.errors import DefinitionError, DTypeError
from oplab.graph import Graph
from oplab.graph.modules import CLASSES
from oplab.importers.building import Builder, Rule
from oplab.importers.pytorch import calls
from oplab.importers.pytorch.exporting import export
from oplab.importers.pytorch.table import RULES
from oplab.nesting import leaves
from oplab.runtime.tracer import Tracer
from oplab.types import TensorType

_NUMBERS = {"bool": torch.SymBool | bool, "int64": torch.SymInt | int, "float64": torch.SymFloat | float}


def trace_module(module: torch.nn.Module, arguments: Sequence[Any], outputs: Sequence[str] | str | None) -> Graph:
    """Parameters and buffers become constants under their dotted names. What the module overwrites is not returned."""
    program = export(module, arguments)
    graph = Graph(type(module).__name__)
    classes = {name: type(each).__name__ for name, each in module.named_modules(remove_duplicate=False)}
    graph.annotations[CLASSES] = tuple(classes.items())
    with Builder(graph, classes) as builder:
        conversion = _Conversion(program, builder)
        returned = zip(program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True)
        wanted = [node for spec, node in returned if spec.kind is OutputKind.USER_OUTPUT]
        results = conversion.run(wanted)
        nested = pytree.tree_unflatten(results, program.call_spec.out_spec)
        paths = [path for path, each in pytree.tree_leaves_with_path(nested) if each is not None]
        if not paths:
            raise DefinitionError(
                f"{graph.name} returned no tensor, so its graph would compute nothing; return the result"
            )
        is_plain = all(isinstance(key, pytree.SequenceKey) for path in paths for key in path)
        numbered = ["output"] if len(paths) == 1 else [f"output_{position}" for position in range(len(paths))]
        names = numbered if is_plain else [".".join(map(_word, path)) for path in paths]
        return builder.finish(nested if is_plain else tuple(leaves(results)), names if outputs is None else outputs)


def _word(key: Any) -> str:
    return str(next(getattr(key, field) for field in ("idx", "key", "name") if hasattr(key, field)))


class _Conversion:
    """Each of the program's nodes gets a tracer, a list of them, a number, or a tensor that depends on nothing."""

    def __init__(self, program: torch.export.ExportedProgram, builder: Builder) -> None:
        self._program, self._builder = program, builder
        self._results: dict[torch.fx.Node, Any] = {}
        state, constants = {**program.state_dict, **program.constants}, {}
        placeholders = (node for node in program.graph.nodes if node.op == "placeholder")
        by_spec = zip(program.graph_signature.input_specs, placeholders, strict=True)
        for spec, node in sorted(by_spec, key=lambda pair: pair[0].kind is not InputKind.USER_INPUT):
            example = node.meta.get("val")
            if not torch.is_tensor(example):
                self._results[node] = example
            elif spec.kind is InputKind.USER_INPUT:
                self._results[node] = builder.tracers(builder.graph.input(node.name, _type_of(example)))
            else:
                tensor = state[spec.target]
                if tensor.is_meta:
                    raise DefinitionError(f"{spec.target} is on the meta device, so it has no values; load the weights")
                _type_of(tensor)
                key = tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
                if key not in constants:  # Tied weights are one constant, so that they get one gradient.
                    constants[key] = builder.constant(to_array(tensor), spec.target)
                self._results[node] = constants[key]

    def run(self, wanted: list[Any]) -> list[Any]:
        """Converts what `wanted` depends on, which leaves out the program's assertions."""
        needed = {node for node in wanted if isinstance(node, torch.fx.Node)}
        for node in reversed(self._program.graph.nodes):
            if node in needed:
                needed.update(node.all_input_nodes)
        for node in self._program.graph.nodes:
            if node in needed and node.op != "placeholder":
                self._results[node] = None if node.op == "get_attr" else self._convert(node)
        found = (self._operand(each) if isinstance(each, torch.fx.Node) else each for each in wanted)
        return [self._builder.constant(each) if isinstance(each, int | float) else each for each in found]

    def _operand(self, node: torch.fx.Node) -> Any:
        result = self._results[node]
        return self._builder.constant(to_array(result)) if torch.is_tensor(result) else result

    def _convert(self, node: torch.fx.Node) -> Any:
        if node.target is operator.getitem:
            return self._results[node.args[0]][node.args[1]]
        stack = list(node.meta.get("nn_module_stack", {}).values())
        self._builder.module = stack[-1][0] if stack else ""
        name, example = calls.name_of(node.target), node.meta.get("val")
        arguments = calls.named_arguments(node.target, node.args, node.kwargs)
        sources = leaves([self._results[each] for each in node.all_input_nodes])
        if calls.is_repeatable(node.target) and not any(isinstance(each, Tracer) for each in sources):
            return node.target(
                *torch.fx.map_arg(node.args, self._results.get), **torch.fx.map_arg(node.kwargs, self._results.get)
            )
        examples = list(example) if isinstance(example, list | tuple) else [example]
        types = [_type_of(each) for each in examples if each is not None]
        operands = {each: self._operand(each) for each in node.all_input_nodes}
        results = None
        if rule := RULES.get(name):
            values = [_as_lists(torch.fx.map_arg(value, operands.get)) for value in arguments.values()]
            call = functools.partial(rule, *values, **({"out": types[0]} if _takes_out(rule) else {}))
            read = [user.args[1] for user in node.users if user.target is operator.getitem]
            results = self._builder.mapped(call, types[: max(read, default=0) + 1])
        if results is None:
            _require_no_strides(name, node)
            inputs, stored = calls.encode(node.target, arguments, operands)
            results = self._builder.opaque(f"torch.{name}", name.split(".")[1], inputs, stored, types)
        remaining = iter(results)
        nested = [None if each is None else next(remaining, None) for each in examples]
        return nested if isinstance(example, list | tuple) else nested[0]


@functools.cache
def _takes_out(rule: Rule) -> bool:
    return "out" in inspect.signature(rule).parameters


def _as_lists(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else value


def _type_of(example: Any) -> TensorType:
    """A number that depends on data is a tensor of no axes."""
    if not torch.is_tensor(example):
        return TensorType(next((name for name, kind in _NUMBERS.items() if isinstance(example, kind)), np.int64), ())
    if example.dtype not in NUMPY_DTYPES or example.layout != torch.strided:
        raise DTypeError(
            f"a graph cannot hold a {example.layout} tensor of {example.dtype}; trace a dense, float model"
        )
    return TensorType(NUMPY_DTYPES[example.dtype], [size if type(size) is int else None for size in example.shape])


def _require_no_strides(name: str, node: torch.fx.Node) -> None:
    example = node.args[0].meta["val"] if "as_strided" in name else None
    if example is not None and (example.storage_offset() or not example.is_contiguous()):
        raise DefinitionError(
            f"{name} reads the memory under a view, which a graph does not have; clone its input first"
        )
