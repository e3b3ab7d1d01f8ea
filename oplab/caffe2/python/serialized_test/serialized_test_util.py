"""Operator tests that also hold the operator to what a golden file recorded."""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hypothesis
import numpy as np

from oplab.caffe2 import archives
from oplab.caffe2.errors import Caffe2Error, missing_names
from oplab.caffe2.messages import describe
from oplab.caffe2.proto.caffe2_pb2 import DeviceOption, OperatorDef
from oplab.caffe2.python.hypothesis_test_util import HypothesisTestCase
from oplab.caffe2.trials import Trial, gradient_for
from oplab.caffe2.wiring import GENERIC
from oplab.checker.report.verdict import raise_for
from oplab.goldens import RECORD_VARIABLE, is_recording

__all__ = ["SerializedTestCase", "given"]
__getattr__ = missing_names(__name__)


def given(*given_args: Any, **given_kwargs: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`hypothesis.given` for a `SerializedTestCase`: one seeded example with the golden file, and one without."""

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def example(*args: Any, **kwargs: Any) -> None:
            test(*args, **kwargs)

        # A test's own settings stay, but for the number of examples.
        own = vars(example).pop("_hypothesis_internal_use_settings", None)
        vars(example).pop("_hypothesis_internal_settings_applied", None)

        def run(self: SerializedTestCase, *args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            # The first example is the simplest, often all zeros, so a recording goes on to one that shows more.
            settings = hypothesis.settings(own, max_examples=10 if is_recording() else 1)
            drawn = hypothesis.seed(0)(settings(hypothesis.given(*given_args, **given_kwargs)(example)))
            for self.should_serialize in (True, False):
                drawn(self, *args, **kwargs)

        run.__name__, run.__qualname__, run.__doc__ = test.__name__, test.__qualname__, test.__doc__
        return run

    return decorate


class SerializedTestCase(HypothesisTestCase):
    should_serialize = False
    _is_check_disabled = False

    def get_output_dir(self) -> str:
        """`OPLAB_CAFFE2_GOLDEN`, or else `goldens` beside the test's file."""
        return os.environ.get("OPLAB_CAFFE2_GOLDEN") or str(Path(inspect.getfile(type(self))).with_name("goldens"))

    def get_output_filename(self) -> str:
        return f"{Path(inspect.getfile(type(self))).stem}.{self._testMethodName}"

    def _golden_path(self) -> Path:
        return Path(self.get_output_dir(), f"{self.get_output_filename()}.zip")

    @contextmanager
    def set_disable_serialized_check(self, val: bool) -> Iterator[None]:
        before, self._is_check_disabled = self._is_check_disabled, val
        try:
            yield
        finally:
            self._is_check_disabled = before

    def serialize_test(
        self,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        grad_ops: Sequence[OperatorDef],
        op: OperatorDef,
        device_option: DeviceOption,
    ) -> None:
        golden = archives.Golden(op, list(grad_ops), list(inputs), list(outputs), device_option.device_type)
        archives.write(self._golden_path(), golden)

    def compare_test(self, inputs: Any, outputs: Any, grad_ops: Any, atol: float = 1e-7, rtol: float = 1e-7) -> None:
        """Runs the stored operator on the stored inputs, whatever this run drew."""
        __tracebackhide__ = True
        path = self._golden_path()
        if not path.exists():
            self.fail(f"there is no golden file {path}; record it with {RECORD_VARIABLE}=1, or set OPLAB_CAFFE2_GOLDEN")
        compare(archives.read(path), path.name, rtol, atol)

    def assertSerializedOperatorChecks(
        self,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
        gradient_operator: Sequence[OperatorDef],
        op: OperatorDef,
        device_option: DeviceOption,
        atol: float = 1e-7,
        rtol: float = 1e-7,
    ) -> None:
        __tracebackhide__ = True
        if self.should_serialize and is_recording():
            self.serialize_test(inputs, outputs, gradient_operator, op, device_option)
        elif self.should_serialize:
            self.compare_test(inputs, outputs, gradient_operator, atol, rtol)

    def assertReferenceChecks(
        self,
        device_option: DeviceOption,
        op: OperatorDef,
        inputs: Sequence[Any],
        reference: Callable[..., Any],
        input_device_options: Mapping[str, DeviceOption] | None = None,
        threshold: float = 1e-4,
        output_to_grad: str | None = None,
        grad_reference: Callable[..., Any] | None = None,
        atol: float | None = None,
        outputs_to_check: Iterable[int] | None = None,
        ensure_outputs_are_inferred: bool = False,
    ) -> list[np.ndarray]:
        __tracebackhide__ = True
        uses_golden = self.should_serialize and not self._is_check_disabled
        trial = Trial(device_option, op, inputs) if uses_golden else None
        outputs = super().assertReferenceChecks(
            device_option, op, inputs, reference, input_device_options, threshold, output_to_grad, grad_reference, atol,
            outputs_to_check, ensure_outputs_are_inferred,
        )  # fmt: skip
        if trial:
            absolute = threshold if atol is None else atol
            self.assertSerializedOperatorChecks(
                trial.inputs, trial.outputs(), _gradient_ops(op), op, device_option, absolute, threshold
            )
        return outputs


def _gradient_ops(op: OperatorDef) -> list[OperatorDef]:
    try:
        return gradient_for(op)[0]
    except Caffe2Error:
        return []


def compare(golden: archives.Golden, source: str, rtol: float, atol: float) -> None:
    __tracebackhide__ = True
    trial = Trial(DeviceOption(device_type=golden.device_type), golden.op, golden.inputs)
    for name, got, expected in zip(golden.op.output, trial.outputs(), golden.outputs, strict=False):
        raise_for(trial.compare(name, got, expected, rtol, atol, source))
    made = _gradient_ops(golden.op)
    if made and all(op.type != GENERIC for op in made):
        ours, theirs = ([_in_order(op) for op in ops] for ops in (made, golden.grad_ops))
        if ours != theirs:
            raise AssertionError(f"the gradient of {describe(golden.op)} is\n{ours}\nwhere {source} has\n{theirs}")


def _in_order(op: OperatorDef) -> OperatorDef:
    copy = OperatorDef.FromString(op.SerializeToString())
    copy.arg.sort(key=lambda argument: argument.name)
    return copy
