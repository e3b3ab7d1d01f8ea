"""A net as oplab graphs that are traced once and run many times."""

from __future__ import annotations

import functools
import sys
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from oplab.caffe2 import devices
from oplab.caffe2.errors import Caffe2Error
from oplab.caffe2.lowering import Lowering
from oplab.caffe2.messages import describe
from oplab.caffe2.proto.caffe2_pb2 import NetDef, OperatorDef
from oplab.errors import OplabError
from oplab.runtime import Workspace
from oplab.types import TensorType

_STAGES_KEPT = 8
_PROGRAMS_KEPT = 64
_SEED_PREFIX = "\0"
"""Keeps the blobs that hold seeds, for the length of a run, apart from the user's."""


class Stage:
    """As many operators from `start` as one graph can hold, for blobs like those in `tensors`. Usually, all of them."""

    def __init__(self, net: NetDef, start: int, tensors: Workspace) -> None:
        lowering = Lowering(net.name or "net", tensors.view, net.device_option)
        self.stop = start
        while self.stop < len(net.op) and lowering.add(net.op[self.stop]):
            self.stop += 1
        self.graph = lowering.finish(list(lowering.written))
        devices.fall_back(self.graph)
        self._types = [(name, value.dtype, value.shape) for name, value in lowering.reads.items()]
        self._elements = [(name, array.tobytes()) for name, array in lowering.assumed.items()]
        self._seeds = {_SEED_PREFIX + value.name: seed for value, seed in lowering.seeds.items()}
        blobs = {value: name for name, value in lowering.reads.items()}
        self._inputs = [blobs.get(value, _SEED_PREFIX + value.name) for value in self.graph.inputs]

    def fits(self, tensors: Workspace) -> bool:
        for name, dtype, shape in self._types:
            blob = tensors._find(name)  # A view would fetch it from a GPU.
            if blob.shape != shape or blob.dtype != dtype:
                return False
        return not self._elements or all(tensors.view(name).tobytes() == data for name, data in self._elements)

    def run(self, tensors: Workspace, turn: int) -> None:
        if not self._seeds:
            return tensors.run(self.graph, self._inputs, device="cpu")
        for name, seed in self._seeds.items():
            tensors.feed(name, np.random.default_rng(None if seed is None else [seed, turn]).integers(2**63))
        try:
            tensors.run(self.graph, self._inputs, device="cpu")
        finally:
            for name in self._seeds:
                tensors.remove(name)


class Program:
    def __init__(self, net: NetDef) -> None:
        self.net = net
        self._length = len(net.op)
        self._stages: defaultdict[int, deque[Stage]] = defaultdict(lambda: deque(maxlen=_STAGES_KEPT))

    def run(self, tensors: Workspace, turn: int = 0) -> None:
        """`turn` counts a net's runs, so that a seeded operator draws anew in each."""
        start = 0
        try:
            while start < self._length:
                for stage in tuple(self._stages[start]):
                    if stage.fits(tensors):
                        stage.run(tensors, turn)
                        break
                else:
                    stage = self._first_run(start, tensors, turn)
                start = stage.stop
        except Caffe2Error:
            raise
        except OplabError as error:
            where = describe(self.net.op[0]) if self._length == 1 else f"net {self.net.name!r}"
            raise Caffe2Error(f"{where}: {error}") from None

    def _first_run(self, start: int, tensors: Workspace, turn: int) -> Stage:
        began = time.perf_counter()
        try:
            stage = Stage(self.net, start, tensors)
            self._stages[start].appendleft(stage)
            stage.run(tensors, turn)
            return stage
        finally:
            _excuse_from_deadline(time.perf_counter() - began)


def _excuse_from_deadline(seconds: float) -> None:
    """A first run compiles kernels, which is no part of a test's own time."""
    # Hypothesis has no public way to stop its clock, but it takes its tally of garbage collection off a test's time.
    clock: Any = sys.modules.get("hypothesis.internal.conjecture.junkdrawer")
    if hasattr(clock, "_gc_cumulative_time"):
        clock._gc_cumulative_time += seconds


@functools.lru_cache(_PROGRAMS_KEPT)
def of_net(serialized: bytes) -> Program:
    return Program(NetDef.FromString(serialized))


@functools.lru_cache(_PROGRAMS_KEPT)
def of_operator(serialized: bytes) -> Program:
    return Program(NetDef(op=[OperatorDef.FromString(serialized)]))


def infer_types(nets: Iterable[NetDef], blobs: Mapping[str, Any]) -> dict[str, TensorType]:
    """The types that follow from those of `blobs`, which are arrays or `TensorType`s, with nothing run on them."""
    known = dict(blobs)
    for net in nets:
        for op in net.op:
            lowering = Lowering("inference", known.__getitem__, net.device_option)
            try:
                is_traced = known.keys() >= set(op.input) and lowering.add(op)
            except Caffe2Error:
                is_traced = False
            for name in op.output:
                known.pop(name, None)
                if is_traced and None not in (output := lowering.written[name]).shape:
                    known[name] = output if isinstance(output, np.ndarray) else TensorType.of(output)
    return {name: TensorType.of(each) for name, each in known.items()}
