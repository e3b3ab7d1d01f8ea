"""Caffe2's workspace, blob and net objects, around one `oplab.Workspace`."""

from __future__ import annotations

from typing import Any

import numpy as np

from oplab import runtime
from oplab.caffe2 import devices, programs, table
from oplab.caffe2.errors import Caffe2Error, unsupported
from oplab.caffe2.lowering import blaming, option_of
from oplab.caffe2.proto.caffe2_pb2 import DeviceOption, NetDef, OperatorDef
from oplab.errors import OplabError
from oplab.runtime.devices import holds


def name_of(blob: Any) -> str:
    return blob.decode() if isinstance(blob, bytes) else str(blob)


def serialized(message: Any) -> bytes:
    """A message, a `Net` or bytes, as bytes."""
    if isinstance(message, bytes):
        return message
    return (message if hasattr(message, "SerializeToString") else message.Proto()).SerializeToString()


def as_tensor(array: np.ndarray) -> np.ndarray:
    """Caffe2's strings, which may be text or objects, are NumPy's byte strings here."""
    if array.dtype.kind not in "OU":
        return array
    items = [item.encode() if isinstance(item, str) else item for item in array.ravel().tolist()]
    if not all(isinstance(item, bytes) for item in items):
        raise Caffe2Error("an array of objects must hold strings alone; feed numbers with a numeric dtype")
    return np.array(items, "S").reshape(array.shape)


class Workspace:
    def __init__(self) -> None:
        self.tensors = runtime.Workspace()
        self.nets: dict[str, CreatedNet] = {}
        self._others: dict[str, bytes] = {}
        """What is fetched for a blob that holds no tensor. A tensor of the same name comes first."""

    @property
    def blobs(self) -> dict[str, Blob]:
        return {name: Blob(self, name) for name in sorted({*self.tensors, *self._others})}

    def has_blob(self, name: Any) -> bool:
        return name_of(name) in self.tensors or name_of(name) in self._others

    def create_blob(self, name: Any) -> Blob:
        name = name_of(name)
        self._others.setdefault(name, f"{name}, a blob that nothing has written yet".encode())
        return Blob(self, name)

    def remove_blob(self, name: Any) -> bool:
        existed, name = self.has_blob(name), name_of(name)
        self._others.pop(name, None)
        if name in self.tensors:
            self.tensors.remove(name)
        return existed

    def feed_blob(self, name: Any, value: Any, device_option: DeviceOption | None = None) -> bool:
        name = name_of(name)
        device = device_option and devices.device_of(device_option)
        if isinstance(value, np.ndarray):
            try:
                self.tensors.feed(name, as_tensor(value), device=device if device and holds(value.dtype) else None)
            except OplabError as error:
                raise Caffe2Error(str(error)) from None
        elif isinstance(value, str | bytes):
            self.remove_blob(name)
            self._others[name] = value.encode() if isinstance(value, str) else value
        else:
            raise Caffe2Error(f"blob {name!r} was fed a {type(value).__name__}; feed a NumPy array or a string")
        return True

    def fetch_blob(self, name: Any) -> Any:
        name = name_of(name)
        try:
            array = self.tensors.fetch(name)
        except OplabError as error:
            if name in self._others:
                return self._others[name]
            raise Caffe2Error(str(error)) from None
        return array.astype(object) if array.dtype.kind == "S" else array

    def create_net(self, net: Any, overwrite: bool = False) -> CreatedNet:
        proto = NetDef.FromString(serialized(net))
        if not proto.name or (proto.name in self.nets and not overwrite):
            raise Caffe2Error(f"a net named {proto.name!r} cannot be created; give it a new name, or overwrite=True")
        outputs: set[str] = set()
        for op in proto.op:
            with blaming(op):
                table.find(op.type).bind(op)
                devices.device_of(option_of(op, proto.device_option))
                if absent := [name for name in op.input if name not in outputs and not self.has_blob(name)]:
                    raise Caffe2Error(f"the workspace has no blob named {absent[0]!r}; feed it first")
            outputs.update(op.output)
        for name in outputs:
            self.create_blob(name)
        self.nets[proto.name] = CreatedNet(self, programs.Program(proto))
        return self.nets[proto.name]

    def run(self, target: Any) -> None:
        """Runs an operator or a net, once."""
        translate = programs.of_operator if isinstance(target, OperatorDef) else programs.of_net
        translate(serialized(target)).run(self.tensors)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(unsupported(f"Workspace.{name}"))


class Blob:
    def __init__(self, workspace: Workspace, name: str) -> None:
        self._workspace, self._name = workspace, name

    def feed(self, arg: Any, device_option: DeviceOption | None = None) -> bool:
        return self._workspace.feed_blob(self._name, arg, device_option)

    def fetch(self) -> Any:
        return self._workspace.fetch_blob(self._name)

    def is_tensor(self) -> bool:
        return self._name in self._workspace.tensors


class CreatedNet:
    def __init__(self, workspace: Workspace, program: programs.Program) -> None:
        self.program, self._tensors, self._runs = program, workspace.tensors, 0

    def run(self) -> None:
        self.program.run(self._tensors, self._runs)
        self._runs += 1
