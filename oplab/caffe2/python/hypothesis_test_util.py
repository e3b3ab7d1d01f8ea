"""Caffe2's harness for operator tests: strategies, device sets, and asserts whose failures carry a counterexample."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st

from oplab.caffe2 import devices, importer
from oplab.caffe2.backward import gradient_of
from oplab.caffe2.errors import missing_names
from oplab.caffe2.messages import describe
from oplab.caffe2.proto.caffe2_pb2 import PROTO_CUDA, PROTO_HIP, DeviceOption, NetDef, OperatorDef
from oplab.caffe2.python import test_util, workspace
from oplab.caffe2.python.device_checker import DeviceChecker
from oplab.caffe2.rows import GradientSlice
from oplab.caffe2.strategies import (
    arrays,
    dims,
    elements_of_type,
    floats,
    lengths,
    lengths_tensor,
    segment_ids,
    segmented_tensor,
    sparse_lengths_tensor,
    sparse_segmented_tensor,
    tensor,
    tensor1d,
    tensors,
    tensors1d,
)
from oplab.caffe2.trials import GradientTrial, Trial, densified
from oplab.caffe2.wiring import gradient_name
from oplab.checker.model.failure import Failure
from oplab.checker.report.verdict import raise_for
from oplab.types import is_float

__all__ = [
    "HypothesisTestCase", "arrays", "cpu_do", "cuda_do", "device_checker_device_options", "device_options", "dims",
    "elements_of_type", "expanded_device_options", "floats", "gcs", "gcs_cpu_only", "gcs_cuda_only", "gcs_gpu_only",
    "gcs_no_hip", "gpu_do", "gradient_checker_device_option", "hip_do", "is_sandcastle", "is_travis", "lengths",
    "lengths_tensor", "runOpBenchmark", "runOpOnInput", "segment_ids", "segmented_tensor", "settings",
    "sparse_lengths_tensor", "sparse_segmented_tensor", "temp_workspace", "tensor", "tensor1d", "tensors", "tensors1d",
    "to_float32",
]  # fmt: skip
__getattr__ = missing_names(__name__)

Options = Mapping[str, DeviceOption] | None

_PROFILES: dict[str, dict[str, Any]] = {
    "sandcastle": {"max_examples": 50, "deadline": 10_000, "derandomize": True},
    "dev": {"max_examples": 10, "deadline": 10_000},
    "debug": {"max_examples": 1000, "deadline": 50_000},
}


def is_sandcastle() -> bool:
    return os.environ.get("SANDCASTLE") == "1" or os.environ.get("TW_JOB_USER") == "sandcastle"


def is_travis() -> bool:
    return "TRAVIS" in os.environ


def to_float32(x: float) -> float:
    return float(np.float32(x))


def settings(*args: Any, **kwargs: Any) -> hypothesis.settings:
    """`hypothesis.settings`, without the option that Hypothesis has since dropped."""
    kwargs.pop("min_satisfying_examples", None)
    return hypothesis.settings(*args, **kwargs)


def _load_profile() -> None:
    for name, own in _PROFILES.items():
        shared: dict[str, Any] = {"database": None, "derandomize": False, "verbosity": hypothesis.Verbosity.verbose}
        hypothesis.settings.register_profile(
            name, suppress_health_check=[hypothesis.HealthCheck.too_slow], **(shared | own)
        )
    chosen = "sandcastle" if is_sandcastle() else os.environ.get("CAFFE2_HYPOTHESIS_PROFILE", "dev")
    hypothesis.settings.load_profile(chosen)


if importer.is_installed():  # Only those who asked for Caffe2 get its change to a global setting.
    _load_profile()

cpu_do = DeviceOption()
cuda_do = gpu_do = DeviceOption(device_type=PROTO_CUDA)
hip_do = DeviceOption(device_type=PROTO_HIP)
device_options = devices.options()
expanded_device_options = devices.options()


def device_checker_device_options() -> st.SearchStrategy[list[DeviceOption]]:
    return st.just(device_options)


def gradient_checker_device_option() -> st.SearchStrategy[DeviceOption]:
    return st.sampled_from(device_options)


def _drawn_from(options: list[DeviceOption]) -> dict[str, st.SearchStrategy[Any]]:
    return {"gc": st.sampled_from(options) if options else st.nothing(), "dc": st.just(options)}


gcs = _drawn_from(device_options)
gcs_no_hip = _drawn_from(device_options)
gcs_cpu_only = _drawn_from([cpu_do])
gcs_gpu_only = _drawn_from(device_options[1:])
gcs_cuda_only = _drawn_from(device_options[1:])


@contextmanager
def temp_workspace(name: str | bytes = b"temp_ws") -> Iterator[None]:
    with workspace.WorkspaceGuard(name):
        try:
            yield
        finally:
            workspace.SwitchWorkspace(name)
            workspace.ResetWorkspace()


def runOpOnInput(
    device_option: DeviceOption, op: OperatorDef, inputs: Sequence[Any], input_device_options: Options = None
) -> list[np.ndarray]:
    return Trial(device_option, op, inputs, input_device_options).outputs()


def runOpBenchmark(
    device_option: DeviceOption,
    op: OperatorDef,
    inputs: Sequence[Any],
    input_device_options: Options = None,
    iterations: int = 10,
) -> list[float]:
    trial = Trial(device_option, op, inputs, input_device_options)
    with temp_workspace():
        workspace.blobs.update(zip(op.input, trial.inputs, strict=True))
        workspace.CreateNet(NetDef(name="benchmark", op=[trial.op]))
        return workspace.BenchmarkNet("benchmark", 1, iterations, True)


class HypothesisTestCase(test_util.TestCase):
    """A failing assert raises an `AssertionError` that has a `counterexample` and a `report`."""

    def assertDeviceChecks(
        self,
        device_options: Iterable[DeviceOption],
        op: OperatorDef,
        inputs: Sequence[Any],
        outputs_to_check: Iterable[int],
        input_device_options: Options = None,
        threshold: float = 0.01,
    ) -> None:
        __tracebackhide__ = True
        checker = DeviceChecker(threshold, device_options)
        checker.CheckSimple(op, inputs, outputs_to_check, input_device_options)
        raise_for(checker.report)

    def assertGradientChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        outputs_to_check: int,
        outputs_with_grads: Iterable[int],
        grad_ops: Any = None,
        threshold: float = 0.005,
        stepsize: float = 0.05,
        input_device_options: Options = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> None:
        """`outputs_to_check` is, despite its name, the position of an input. The checker chooses its own steps."""
        __tracebackhide__ = True
        trial = Trial(device_option, op, inputs, input_device_options)
        if ensure_outputs_are_inferred:
            trial.require_inferred(trial.outputs())
        raise_for(GradientTrial(trial, outputs_to_check, outputs_with_grads, grad_ops).judge(threshold))

    def assertReferenceChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        reference: Callable[..., Any],
        input_device_options: Options = None,
        threshold: float = 1e-4,
        output_to_grad: str | None = None,
        grad_reference: Callable[..., Any] | None = None,
        atol: float | None = None,
        outputs_to_check: Iterable[int] | None = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> list[np.ndarray]:
        """Returns the outputs that were checked. `threshold` is relative, and absolute too unless `atol` is given."""
        __tracebackhide__ = True
        trial = Trial(device_option, op, inputs, input_device_options)
        outputs, expected = trial.outputs(), reference(*inputs)
        if not isinstance(expected, list | tuple):
            raise RuntimeError(f"the reference returned a {type(expected).__name__}; return a list of the outputs")
        positions = list(outputs_to_check or range(len(outputs)))
        if len(expected) < len(positions) or (len(expected) > len(positions) and not outputs_to_check):
            self.fail(
                f"the reference gave {len(expected)} output(s), and {len(positions)} of {describe(op)} are checked"
            )
        tolerance = threshold, threshold if atol is None else atol
        for at, wanted in zip(positions, expected, strict=False):
            raise_for(trial.compare(op.output[at], outputs[at], wanted, *tolerance, "the reference"))
        if ensure_outputs_are_inferred or os.environ.get("CAFFE2_ASSERT_SHAPEINFERENCE") == "1":
            trial.require_inferred(outputs, positions)
        if grad_reference is not None:
            if output_to_grad not in op.output:
                raise ValueError(f"output_to_grad is {output_to_grad!r}; with grad_reference, name one of {op.output}")
            at = list(op.output).index(str(output_to_grad))
            wanted = grad_reference(outputs[at].copy(), expected, inputs)
            _assert_gradients(trial, outputs, at, wanted, threshold)
        return [outputs[at] for at in positions]

    def assertValidationChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        validator: Callable[..., Any],
        input_device_options: Options = None,
        as_kwargs: bool = True,
        init_net: Any = None,
    ) -> None:
        """The validator gets every blob by its name, or else the lists `inputs` and `outputs`."""
        __tracebackhide__ = True
        names = [*op.input, *op.output]
        if as_kwargs and len(set(names)) < len(names):
            raise ValueError(f"{describe(op)} names a blob twice, so they cannot be keywords; pass as_kwargs=False")
        trial = Trial(device_option, op, inputs, input_device_options)
        blobs = trial.fed()
        if init_net is not None:
            blobs.run(init_net)
        blobs.run(trial.op)
        outputs = [blobs.fetch_blob(name) for name in op.output]
        try:
            if as_kwargs:
                validator(**dict(zip(names, [*trial.inputs, *outputs], strict=True)))
            else:
                validator(inputs=inputs, outputs=outputs)
        except AssertionError as error:
            raise_for(trial.report(Failure(trial.example(), "forward", "value", f"the validator objected: {error}")))

    def assertRunOpRaises(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        input_device_options: Options = None,
        exception: Any = (Exception,),
        regexp: str | None = None,
    ) -> None:
        __tracebackhide__ = True
        trial = Trial(device_option, op, inputs, input_device_options)
        trial.require_supported()
        try:
            with self.assertRaisesRegex(exception, regexp or ""):  # noqa: PT027
                trial.outputs()
        except AssertionError as error:
            raise_for(trial.report(Failure(trial.example(), "forward", "value", str(error))))


def _assert_gradients(trial: Trial, outputs: list[np.ndarray], at: int, expected: Sequence[Any], rtol: float) -> None:
    """As in Caffe2, the output is its own upstream gradient."""
    __tracebackhide__ = True
    op = trial.op
    made = gradient_of(op, [gradient_name(name) if name == op.output[at] else None for name in op.output])
    gradients = trial.backward(made, {at: outputs[at]})
    upstream = tuple((y if y is outputs[at] else np.zeros_like(y)) if is_float(y.dtype) else None for y in outputs)
    if len(expected) < len(op.input):
        raise AssertionError(f"grad_reference gave {len(expected)} gradient(s) for {describe(op)}; give one per input")
    for position, (name, x, got, wanted) in enumerate(zip(op.input, trial.inputs, gradients, expected, strict=False)):
        label = f"gradient of {name}"
        if (got is None) != (wanted is None):
            message = f"{'the operator' if got is None else 'grad_reference'} gives no {label}, and the other does"
            raise_for(trial.report(Failure(trial.example(upstream), "backward", "value", message, label)))
        elif got is not None:
            if isinstance(got, GradientSlice) and isinstance(wanted, tuple | list):
                wanted = GradientSlice(np.asarray(wanted[1]), np.asarray(wanted[0], x.dtype))
            got, wanted = densified(got, x), densified(wanted, x)
            raise_for(
                trial.compare(label, got, wanted, rtol, rtol, "grad_reference", upstream=upstream, position=position)
            )
