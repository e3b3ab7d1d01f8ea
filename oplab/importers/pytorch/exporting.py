"""A module as an exported program in which nothing is overwritten."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from oplab.checker.backends.pytorch.tensors import to_tensor
from oplab.errors import DefinitionError, DTypeError
from oplab.types import TensorType

_WRAPPERS = ("wrap_with_set_grad_enabled", "wrap_with_autocast")


def export(module: torch.nn.Module, arguments: Sequence[Any]) -> torch.export.ExportedProgram:
    examples = pytree.tree_map(lambda each: _example(module, each), tuple(arguments))
    try:
        with warnings.catch_warnings(), torch.enable_grad():
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch warns of its own use of it.
            program = torch.export.export(module, examples, strict=False)
            if any(map(_needs_rewriting, program.graph.nodes)):  # Tracing again takes as long as the first time.
                _detach_no_grad_regions(program)
                program = program.run_decompositions({})
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise DefinitionError(
            f"torch.export cannot trace {type(module).__name__}: {type(error).__name__}: {reason}. If it branches on "
            "a tensor's values or calls code outside PyTorch, trace a submodule, or make that part a custom operator"
        ) from error
    return program


def _example(module: torch.nn.Module, argument: Any) -> Any:
    """A tensor of its own for each place, since `torch.export` takes one that comes twice for one input."""
    if isinstance(argument, TensorType):
        raise DefinitionError(f"a module is traced on tensors, not on the type {argument}; pass an example")
    if isinstance(argument, np.ndarray):
        device = next((each.device for each in module.parameters()), None)
        return to_tensor(argument.copy()).to(device)
    if not torch.is_tensor(argument):
        return argument
    if argument.layout != torch.strided:
        raise DTypeError(f"an input of {type(module).__name__} is {argument.layout}; pass a dense tensor")
    return argument.detach().clone(memory_format=torch.contiguous_format)


def _needs_rewriting(node: torch.fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    if node.target is torch.ops.aten.batch_norm.default:  # Its schema does not admit that training writes statistics.
        return bool(node.args[5])
    return str(node.target) in _WRAPPERS or (schema is not None and schema.is_mutable)


def _detach_no_grad_regions(program: torch.export.ExportedProgram) -> None:
    """Decomposing inlines a `torch.no_grad()` block, and forgets that no gradient passes through it."""
    for owner in program.graph_module.modules():
        for node in list(owner.graph.nodes):
            if str(node.target) == _WRAPPERS[0] and not node.args[0]:
                body = getattr(owner, node.args[1].target)
                output = body.graph.output_node()
                for result in output.all_input_nodes:
                    if torch.is_tensor(result.meta.get("val")) and not _overwrites_an_input(result):
                        with body.graph.inserting_before(output):
                            detached = body.graph.call_function(torch.ops.aten.detach.default, (result,))
                        detached.meta.update(result.meta)
                        output.replace_input_with(result, detached)
                body.recompile()


def _overwrites_an_input(node: torch.fx.Node) -> bool:
    """Such a tensor keeps the history that it came into the block with."""
    while getattr(getattr(node.target, "_schema", None), "is_mutable", False) and node.all_input_nodes:
        node = node.all_input_nodes[0]
    return bool(node.op == "placeholder")
