"""One Caffe2 operator on concrete inputs: run, differentiated, and judged by oplab's checker."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from oplab import ops
from oplab.caffe2 import devices, programs, table
from oplab.caffe2.backward import gradient_of
from oplab.caffe2.errors import Caffe2Error
from oplab.caffe2.messages import data_type_of, describe
from oplab.caffe2.proto.caffe2_pb2 import DeviceOption, NetDef, OperatorDef
from oplab.caffe2.rows import Gradient, GradientSlice
from oplab.caffe2.wiring import Made, gradient_name
from oplab.caffe2.workspaces import Workspace, as_tensor
from oplab.checker import Example, Report
from oplab.checker.api import judge_here
from oplab.checker.judge.comparison import difference
from oplab.checker.model.failure import Failure
from oplab.checker.model.precision import Tolerance
from oplab.checker.report.verdict import raise_for, report_of
from oplab.checker.resolve.request import Request
from oplab.types import TensorType, is_float


def gradient_for(op: OperatorDef) -> Made:
    return gradient_of(op, [gradient_name(name) for name in op.output])


def on_device(op: OperatorDef, option: DeviceOption | None) -> OperatorDef:
    moved = OperatorDef.FromString(op.SerializeToString())
    if option is not None:
        moved.device_option.CopyFrom(option)
    return moved


class Trial:
    """Each run has a workspace of its own. Inputs beyond the operator's are for the reference alone."""

    def __init__(
        self,
        option: DeviceOption | None,
        op: OperatorDef,
        inputs: Iterable[Any],
        input_options: Mapping[str, DeviceOption] | None = None,
    ) -> None:
        self.option, self.op = option, on_device(op, option)
        # A reference may write into its arguments.
        given = list(inputs)[: len(op.input)]
        self.inputs: list[Any] = [x if isinstance(x, str | bytes) else np.array(x) for x in given]
        if len(self.inputs) < len(op.input):
            raise Caffe2Error(f"{describe(op)} was given {len(self.inputs)} input(s); pass one for each")
        for each in (input_options or {}).values():
            devices.device_of(each)

    def require_supported(self) -> None:
        """So that a missing operator or device is not taken for the refusal that a test expects."""
        table.find(self.op.type)
        devices.device_of(self.op.device_option)

    def fed(self, inputs: Sequence[Any] | None = None) -> Workspace:
        workspace = Workspace()
        for name, value in zip(self.op.input, inputs or self.inputs, strict=True):
            workspace.feed_blob(name, value)
        return workspace

    def outputs(self, inputs: Sequence[Any] | None = None) -> list[np.ndarray]:
        workspace = self.fed(inputs)
        workspace.run(self.op)
        return [workspace.fetch_blob(name) for name in self.op.output]

    def require_inferred(self, outputs: Sequence[np.ndarray], positions: Iterable[int] | None = None) -> None:
        """Fails unless the outputs' shapes and dtypes follow from the inputs without a run."""
        __tracebackhide__ = True
        tensors = self.fed().tensors
        types = programs.infer_types([NetDef(op=[self.op])], {name: tensors.view(name) for name in tensors})
        for at in range(len(outputs)) if positions is None else positions:
            name, output = self.op.output[at], outputs[at]
            found = types.get(name)
            if not found or (found.shape, data_type_of(found.dtype)) != (output.shape, data_type_of(output.dtype)):
                message = f"{name} is {TensorType.of(output)} where shape inference gives {found or 'nothing'}"
                raise_for(self.report(Failure(self.example(), "forward", "shape", message, name, as_tensor(output))))

    def backward(
        self, made: Made, upstream: Mapping[int, np.ndarray], inputs: Sequence[Any] | None = None
    ) -> list[Any]:
        """The inputs' gradients, sparse ones as a `GradientSlice` of arrays. Outputs not in `upstream` get zeros."""
        workspace = self.fed(inputs)
        workspace.run(self.op)
        for at, name in enumerate(self.op.output):
            grad = upstream[at] if at in upstream else np.zeros_like(workspace.tensors.view(name))
            workspace.feed_blob(gradient_name(name), grad)
        workspace.run(NetDef(name=f"gradient of {self.op.type}", op=[on_device(op, self.option) for op in made[0]]))

        def fetch(gradient: Gradient) -> Any:
            if isinstance(gradient, GradientSlice):
                return GradientSlice(*map(workspace.fetch_blob, gradient))
            return gradient and workspace.fetch_blob(gradient)

        return list(map(fetch, made[1]))

    def example(self, upstream: Any = None) -> Example:
        arrays = [as_tensor(np.asarray(x)) for x in self.inputs]
        return Example(*arrays, upstream=upstream).named(self.op.input)

    def report(self, failure: Failure) -> Report:
        return report_of(describe(self.op), failure)

    def compare(
        self, label: str, got: Any, expected: Any, rtol: float, atol: float, source: str, **details: Any
    ) -> Report | None:
        """A failing report, unless they are close. As in Caffe2, a scalar stands for an array of any shape."""
        got, expected = as_tensor(np.asarray(got)), np.asarray(expected)
        if expected.dtype.hasobject and got.dtype.kind != "S":
            expected = expected.astype(np.float64)
        expected = as_tensor(expected)
        if not (got.ndim and expected.ndim):
            got, expected = np.broadcast_arrays(got, expected)
        upstream = details.pop("upstream", None)
        fault = difference(label, got, expected, Tolerance(rtol, atol), source, **details)
        part = "backward" if upstream else "forward"
        return None if fault is None else self.report(fault.on(self.example(upstream), part))


def densified(gradient: Any, like: np.ndarray) -> np.ndarray:
    return ops.scatter_add(np.zeros_like(like), *gradient) if isinstance(gradient, GradientSlice) else gradient


class GradientTrial:
    """The gradient of one input, for the loss of Caffe2's checker: half the sum of squares of some outputs."""

    def __init__(self, trial: Trial, position: int, outputs: Iterable[int], grad_ops: Any = None) -> None:
        self.trial, self.position, self.outputs = trial, range(len(trial.inputs))[position], list(outputs)
        if grad_ops is None:
            self.made = gradient_for(trial.op)
        else:
            given = [grad_ops] if isinstance(grad_ops, OperatorDef) else list(grad_ops)
            self.made = given, [gradient_name(name) for name in trial.op.input]
        name, gradient = trial.op.input[position], self.made[1][position]
        if gradient is None:
            raise Caffe2Error(f"{describe(trial.op)} gives {name!r} no gradient; check another input")
        self.made = self.made[0], [gradient]

    def forward(self, *inputs: Any) -> tuple[np.ndarray, ...]:
        outputs = self.trial.outputs(inputs)
        return tuple(outputs[at] for at in self.outputs)

    def gradient(self, upstream: Sequence[Any], inputs: Sequence[Any]) -> np.ndarray:
        given = {at: grad for at, grad in zip(self.outputs, upstream, strict=True) if grad is not None}
        return densified(self.trial.backward(self.made, given, inputs)[0], inputs[self.position])

    def upstream(self) -> tuple[np.ndarray | None, ...]:
        return tuple(y if is_float(y.dtype) else None for y in self.forward(*self.trial.inputs))

    def judge(self, threshold: float) -> Report | None:
        """A failing report, if the checker finds an entry that is off by more than the threshold."""

        def backward(upstream: Any, outputs: Any, inputs: Any) -> list[Any]:
            return [self.gradient(upstream, inputs) if at == self.position else None for at in range(len(inputs))]

        x, name = self.trial.inputs[self.position], self.trial.op.input[self.position]
        if not (x.size and is_float(x.dtype)):
            if x.size:
                self._warn(f"{name} is {x.dtype}, so only the shape of its gradient was checked")
            upstream = self.upstream()
            got, label = self.gradient(upstream, self.trial.inputs), f"gradient of {name}"
            if got.shape == x.shape:
                return None
            message = f"{label} is {TensorType.of(got)} where {name} is {TensorType.of(x)}"
            return self.trial.report(Failure(self.trial.example(upstream), "backward", "shape", message, label))

        # As its own reference, the operator runs in float64, which takes the noise out of the differences.
        example = self.trial.example(self.upstream())
        request = Request(self.forward, example, self.forward, backward, rtol=threshold, atol=threshold)
        failure, is_judged = judge_here(request)
        if not (failure or is_judged):
            self._warn("the gradient could not be judged on these inputs")
        return None if failure is None else self.trial.report(failure)

    def _warn(self, message: str) -> None:
        warnings.warn(f"{describe(self.trial.op)}: {message}", stacklevel=4)
