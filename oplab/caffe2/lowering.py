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


class _NeedsRunError(Exception):
    pass


class _Reading(Recorder):
    """Lets a row read the elements of a blob that is there already."""

    def __init__(self, lowering: Lowering) -> None:
        super().__init__(lowering.graph)
        self._elements = lowering.elements

    def data_of(self, tracer: Tensor) -> np.ndarray:
        return self._elements(tracer.value)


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
        self._source, self._default, self._recorder = source, default, _Reading(self)

    def add(self, op: OperatorDef) -> bool:
        """False, with no blob written, if the operator depends on sizes or elements that only a run can give."""
        with blaming(op):
            call, option = table.find(op.type).bind(op), option_of(op, self._default)
            device = devices.device_of(option)
            self._recorder.device = None if device == "cpu" else device
            if not op.output or len(set(op.output) - {""}) < len(op.output):
                raise Caffe2Error("name at least one output, and each differently")
            try:
                outputs = self._trace(op, call, option)
            except _NeedsRunError:
                return False
            if len(op.output) > len(outputs):
                raise Caffe2Error(f"it gives {len(outputs)} output(s); name no more")
        for name, output in zip(op.output, outputs, strict=False):
            self.written[name] = output
            if self._recorder.owns(output) and output.value.producer:
                output.value.name = self.graph.unique_name(name)
        return True

    def _trace(self, op: OperatorDef, call: Call, option: DeviceOption) -> list[Tensor]:
        inputs = list(map(self.read, op.input))
        if any(None in x.shape for x in inputs):
            raise _NeedsRunError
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

    def elements(self, value: Value) -> np.ndarray:
        name = next((name for name, read in self.reads.items() if read is value), None)
        if name is None or not isinstance(array := self._source(name), np.ndarray):
            raise _NeedsRunError
        return self.assumed.setdefault(name, np.array(array))

    def value(self, name: str) -> Value:
        return self._recorder.value_of(self.read(name))

    def finish(self, outputs: list[str]) -> Graph:
        self.graph.set_outputs(tuple(map(self.value, outputs)), outputs)
        self.graph.prune()
        return self.graph
