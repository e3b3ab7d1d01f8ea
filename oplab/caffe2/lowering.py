"""Caffe2 operators, traced one after the other into a graph of catalogue operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from oplab.caffe2 import devices, table
from oplab.caffe2.errors import Caffe2Error
from oplab.caffe2.messages import describe
from oplab.caffe2.proto.caffe2_pb2 import DeviceOption, OperatorDef
from oplab.caffe2.rows import Call, Tensor, outputs_of
from oplab.errors import OplabError
from oplab.graph import Graph, Value
from oplab.runtime.tracing import Recorder
from oplab.types import TensorType

Source = Callable[[str], np.ndarray | TensorType]
"""Gives a blob that no traced operator wrote, or at least its type."""


@contextmanager
def blaming(op: OperatorDef) -> Iterator[None]:
    try:
        yield
    except OplabError as error:
        raise (type(error) if isinstance(error, Caffe2Error) else Caffe2Error)(f"{describe(op)}: {error}") from None


def option_of(op: OperatorDef, default: DeviceOption) -> DeviceOption:
    """The net's device option, with whatever the operator's own sets."""
    option = DeviceOption()
    option.MergeFrom(default)
    option.MergeFrom(op.device_option)
    return option


class Lowering:
    def __init__(self, name: str, source: Source, default: DeviceOption) -> None:
        self.graph = Graph(name)
        self.reads: dict[str, Value] = {}
        """The graph's inputs, by blob."""
        self.assumed: dict[str, np.ndarray] = {}
        """The blobs whose elements shaped the graph."""
        self.seeds: dict[Value, int | None] = {}
        """The inputs that seed random operators, each with the `random_seed` of its device option."""
        self.written: dict[str, Tensor] = {}
        self._source, self._default, self._recorder = source, default, Recorder(self.graph)

    def add(self, op: OperatorDef) -> bool:
        """False, with no node added, if the operator depends on sizes or elements that only a run can give."""
        with blaming(op):
            call, option = table.find(op.type).bind(op), option_of(op, self._default)
            device = devices.device_of(option)
            self._recorder.device = None if device == "cpu" else device
            if not all(self._is_ready(name, at in call.known) for at, name in enumerate(op.input)):
                return False
            if not op.output or len(set(op.output) - {""}) < len(op.output):
                raise Caffe2Error("name at least one output, and each differently")
            outputs = self._trace(op, call, option)
            if len(op.output) > len(outputs):
                raise Caffe2Error(f"it gives {len(outputs)} output(s); name no more")
        for name, output in zip(op.output, outputs, strict=False):
            self.written[name] = output
            if self._recorder.owns(output) and output.value.producer:
                output.value.name = self.graph.unique_name(name)
        return True

    def _is_ready(self, name: str, with_elements: bool) -> bool:
        tensor = self.written[name] if name in self.written else self._source(name)
        return isinstance(tensor, np.ndarray) if with_elements else None not in tensor.shape

    def _trace(self, op: OperatorDef, call: Call, option: DeviceOption) -> list[Tensor]:
        inputs = [self._elements(name) if at in call.known else self.read(name) for at, name in enumerate(op.input)]
        if not call.seeded:
            return outputs_of(call.function(*inputs))
        seed = self.graph.input(self.graph.unique_name("random_seed"), "int64", ())
        self.seeds[seed] = option.random_seed if option.HasField("random_seed") else None
        return outputs_of(call.function(*inputs, random_seed=self._recorder.tracers(seed)))

    def read(self, name: str) -> Tensor:
        if name in self.written:
            return self.written[name]
        if name not in self.reads:
            self.reads[name] = self.graph.input(self.graph.unique_name(name), self._source(name))
        return self._recorder.tracers(self.reads[name])

    def _elements(self, name: str) -> np.ndarray:
        return (
            self.written[name] if name in self.written else self.assumed.setdefault(name, np.array(self._source(name)))
        )

    def value(self, name: str) -> Value:
        return self._recorder.value_of(self.read(name))

    def finish(self, outputs: list[str]) -> Graph:
        self.graph.set_outputs(tuple(map(self.value, outputs)), outputs)
        self.graph.prune()
        return self.graph
