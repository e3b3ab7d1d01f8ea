"""Operators, nets, scopes and gradients."""

from __future__ import annotations

from collections.abc import Iterable
from types import SimpleNamespace

from oplab.caffe2 import devices, table
from oplab.caffe2.errors import missing_names
from oplab.caffe2.nets import BlobReference, CreateOperator, GradientRegistry, Net, ScopedBlobReference, ScopedName
from oplab.caffe2.proto import caffe2_pb2
from oplab.caffe2.python.workspace import GlobalInit
from oplab.caffe2.rows import GradientSlice
from oplab.caffe2.scopes import DeviceScope, NameScope

__all__ = ["BlobReference", "CreateOperator", "DataType", "DeviceOption", "DeviceScope", "GlobalInit"]
__all__ += ["GradientRegistry", "GradientSlice", "InferOpBlobDevices", "InferOpBlobDevicesAsDict", "IsGPUDeviceType"]
__all__ += ["IsOperator", "NameScope", "Net", "ScopedBlobReference", "ScopedName"]
__getattr__ = missing_names(__name__)

DataType = SimpleNamespace(**dict(caffe2_pb2.TensorProto.DataType.items()))


def IsOperator(op_type: str) -> bool:
    return op_type in table.entries()


def IsGPUDeviceType(device_type: int) -> bool:
    return device_type in devices.GPU_TYPES


def DeviceOption(
    device_type: int,
    device_id: int = 0,
    random_seed: int | None = None,
    node_name: str | None = None,
    numa_node_id: int | None = None,
    extra_info: Iterable[str] | None = None,
) -> caffe2_pb2.DeviceOption:
    return caffe2_pb2.DeviceOption(**locals())


def InferOpBlobDevices(
    op: caffe2_pb2.OperatorDef,
) -> tuple[list[caffe2_pb2.DeviceOption], list[caffe2_pb2.DeviceOption]]:
    """Every blob is on its operator's device: the facade never needs one, such as a shape, to be on the CPU."""
    option = op.device_option.SerializeToString()
    inputs, outputs = ([caffe2_pb2.DeviceOption.FromString(option) for _ in side] for side in (op.input, op.output))
    return inputs, outputs


def InferOpBlobDevicesAsDict(
    op: caffe2_pb2.OperatorDef,
) -> tuple[dict[str, caffe2_pb2.DeviceOption], dict[str, caffe2_pb2.DeviceOption]]:
    inputs, outputs = InferOpBlobDevices(op)
    return dict(zip(op.input, inputs, strict=True)), dict(zip(op.output, outputs, strict=True))
