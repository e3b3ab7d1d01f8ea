"""An oplab operator as a PyTorch custom operator, with a second one for its gradient."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import has_free_unbacked_symbols

from oplab.autodiff.sweep import Sweep
from oplab.checker.backends.pytorch.tensors import NUMPY_DTYPES, TORCH_DTYPES, to_array, to_tensor
from oplab.checker.generate.filling import Unsatisfiable
from oplab.checker.generate.sources import Source
from oplab.checker.resolve.cases import cases_for
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError, DTypeError, InputError
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.operators import Operator
from oplab.operators.operator import REQUIRED
from oplab.runtime import trace
from oplab.types import TensorType, is_float

_EXAMPLES = 50


def custom_operator(operator: Operator) -> torch.library.CustomOpDef:
    if not isinstance(operator, Operator):
        raise DefinitionError(f"to_torch takes an operator, got {operator!r}; make one with @oplab.op")
    if not operator.has_shape_rule:
        raise DefinitionError(
            f"to_torch: {operator.name} has no shape rule; pass out=... to oplab.op, or add @{operator.name}.shape"
        )
    bridge = _Bridge(operator)
    namespace = "oplab" if operator.built_in else "oplab_user"
    name = re.sub(r"\W|^(?=\d)", "_", operator.name, flags=re.ASCII)
    forward = _define(f"{namespace}::{name}", f"({bridge.arguments}) -> {bridge.returns}", bridge.run, bridge.infer)
    if operator.gradient_rule:
        # Opaque like the forward, so that torch.compile never looks into NumPy code.
        schema = f"(Tensor[] _grads, Tensor[] _outputs, {bridge.arguments}) -> Tensor[]"
        gradient = _define(f"{namespace}_gradient::{name}", schema, bridge.pull_back, bridge.infer_gradients)
        forward.register_autograd(lambda ctx, *grads: bridge.backward(gradient, ctx, grads), setup_context=bridge.save)
    return forward


def _define(name: str, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> torch.library.CustomOpDef:
    defined = torch.library.custom_op(name, kernel, mutates_args=(), schema=schema)
    defined.register_fake(fake)
    return defined


class _Bridge:
    """The parts of the custom operator. PyTorch passes each the inputs, then the attributes, all by position."""

    def __init__(self, operator: Operator) -> None:
        self.operator, self.count = operator, len(operator.input_names)
        self.arguments = _schema_arguments(operator)
        self.returns = _schema_returns(_sample_outputs(operator))

    def run(self, *arguments: Any) -> Any:
        inputs, attrs = self._split(arguments)
        result = self._as_declared(self.operator(*map_leaves(to_array, inputs), **attrs))
        return self._tensors(result, leaves(inputs))

    def infer(self, *arguments: Any) -> Any:
        inputs, attrs = self._split(arguments)
        types = self._as_declared(self.operator.infer(map_leaves(self._type_of, inputs), attrs))

        def empty(type_: TensorType) -> torch.Tensor:
            shape = [torch.library.get_ctx().new_dynamic_size() if size is None else size for size in type_.shape]
            return torch.empty(shape, dtype=TORCH_DTYPES[type_.dtype], device=_device_of(leaves(inputs)))

        return map_leaves(empty, types)

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.nesting = map_leaves(lambda _: True, (inputs[: self.count], output))
        ctx.attributes = inputs[self.count :]
        ctx.save_for_backward(*leaves((inputs[: self.count], output)))

    def backward(self, gradient: Callable[..., Any], ctx: Any, grads: tuple[Any, ...]) -> tuple[Any, ...]:
        inputs, output = with_leaves(ctx.nesting, ctx.saved_tensors)
        paired = zip(leaves(output), leaves(grads), strict=True)
        upstream = [grad for each, grad in paired if each.is_floating_point()]
        found = iter(gradient(upstream, leaves(output), *inputs, *ctx.attributes))
        gradients = map_leaves(lambda tensor: next(found) if tensor.is_floating_point() else None, inputs)
        # Autograd wants an answer for each argument that was passed, nested as it saw them.
        passed = ctx.needs_input_grad
        return (*gradients[: len(passed)], *map_leaves(lambda _: None, tuple(passed[self.count :])))

    def pull_back(self, grads: list[torch.Tensor], outputs: list[torch.Tensor], *arguments: Any) -> list[torch.Tensor]:
        """Gives the rule the saved outputs. To compute them again would cost time, and redraw a dropout mask."""
        inputs, attrs = self._split(arguments)
        arrays = [to_array(tensor) for tensor in leaves(inputs)]
        graph = trace(lambda *flat: self.operator(*with_leaves(inputs, flat), **attrs), *arrays)
        (node,) = graph.nodes
        given = leaves(node.inputs)
        data = dict(zip([*given, *node.output_values], [*arrays, *map(to_array, outputs)], strict=True))
        targets = [value for value in given if is_float(value.dtype)]
        sweep = Sweep(targets, data.__getitem__)
        for value, grad in zip([value for value in node.output_values if is_float(value.dtype)], grads, strict=True):
            sweep.add(value, to_array(grad))
        sweep.run([node])
        return self._tensors([sweep.total(value) for value in targets], leaves(inputs))

    def infer_gradients(self, grads: Any, outputs: Any, *arguments: Any) -> list[torch.Tensor]:
        return [each.new_empty(each.shape) for each in leaves(arguments[: self.count]) if each.is_floating_point()]

    def _split(self, arguments: tuple[Any, ...]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The dispatcher leaves off the last arguments, as far as they equal their defaults."""
        inputs = (*arguments, *[None] * self.count)[: self.count]
        attrs = {
            name: map_leaves(_plain, value)
            for (name, default), value in zip(self.operator.attributes.items(), arguments[self.count :], strict=False)
            if value is not None or _schema_type(default)
        }
        return self.operator.bind(inputs, attrs)

    def _type_of(self, tensor: torch.Tensor) -> TensorType:
        if tensor.dtype not in NUMPY_DTYPES:
            raise DTypeError(f"{self.operator.name}: oplab has no dtype for {tensor.dtype}; convert the tensor first")
        # A shape rule takes numbers, so a compiled graph is specialised to them. A size from data stays unknown.
        shape = [None if has_free_unbacked_symbols(size) else int(size) for size in tensor.shape]
        return TensorType(NUMPY_DTYPES[tensor.dtype], shape)

    def _as_declared(self, outputs: Any) -> Any:
        if (returns := _schema_returns(outputs)) != self.returns:
            raise InputError(
                f"{self.operator.name} returns {returns} for this call, but its schema in PyTorch says "
                f"{self.returns}; define an operator for each case"
            )
        return outputs

    @staticmethod
    def _tensors(arrays: Any, inputs: list[torch.Tensor]) -> Any:
        """Contiguous copies: that is what `infer` promises, and no output may share memory with another tensor."""
        return map_leaves(lambda array: to_tensor(np.array(array, order="C")).to(_device_of(inputs)), arrays)


def _device_of(tensors: list[torch.Tensor]) -> torch.device:
    return tensors[0].device if tensors else torch.device("cpu")


def _plain(value: Any) -> Any:
    for symbolic, plain in ((torch.SymInt, int), (torch.SymFloat, float), (torch.SymBool, bool)):
        if isinstance(value, symbolic):
            return plain(value)
    return NUMPY_DTYPES.get(value, value) if isinstance(value, torch.dtype) else value


def _schema_type(default: Any) -> str | None:
    """The type of an attribute whose default a schema can spell. For any other, `None` stands for the default."""
    if type(default) is str:
        return "str?" if re.fullmatch(r"[\w .+-]*", default, re.ASCII) else None
    if type(default) in (bool, int, float) and abs(default) < 2**63:
        return "bool?" if type(default) is bool else "Scalar?"
    return None


def _schema_arguments(operator: Operator) -> str:
    words: list[str] = []
    for position, name in enumerate(operator.input_names):
        kind = (
            "Tensor[]"
            if position == operator.list_position
            else "Tensor?"
            if operator.is_optional(position)
            else "Tensor"
        )
        words.append(f"{kind} {name}" + "=None" * (operator.parameters.parameters[name].default is None))
    for name, default in operator.attributes.items():
        if typed := _schema_type(default):
            words.append(f"{typed} {name}={default!r}")
        else:
            is_required = default is REQUIRED and not any("=" in word for word in words)
            words.append(f"Any? {name}" + "=None" * (not is_required))
    return ", ".join(words)


def _schema_returns(outputs: Any) -> str:
    if isinstance(outputs, tuple):
        return f"({', '.join(map(_schema_returns, outputs))})"
    return "Tensor[]" if isinstance(outputs, list) else "Tensor"


def _sample_outputs(operator: Operator) -> Any:
    """A schema must say how many outputs there are, and a shape rule tells that only of a call: so draw one."""
    with Source(cases_for(Request(operator))[0], 0).drawing(_EXAMPLES) as proposals:
        for proposal in proposals:
            with contextlib.suppress(Unsatisfiable, InputError):
                example = proposal.example()
                return operator.infer(example.inputs, example.attrs)
    raise DefinitionError(
        f"to_torch: the shape rule of {operator.name} refused all the calls drawn from its descriptions, so its "
        "outputs are unknown; describe inputs and attributes that it accepts"
    )
