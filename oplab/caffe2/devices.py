"""The one place that says which of Caffe2's devices exist here, and what oplab calls them."""

from __future__ import annotations

from oplab.caffe2.errors import UnsupportedError
from oplab.caffe2.proto import caffe2_pb2
from oplab.caffe2.proto.caffe2_pb2 import DeviceOption

GPU_TYPES = (caffe2_pb2.PROTO_CUDA, caffe2_pb2.PROTO_HIP)
DEVICES: dict[int, str] = {caffe2_pb2.PROTO_CPU: "cpu"}
"""oplab's name for each device type that can run operators."""


def count(device_type: int) -> int:
    return int(device_type in DEVICES)


def options() -> list[DeviceOption]:
    """One option for each device that is present, the CPU first."""
    return [DeviceOption(device_type=kind) if kind else DeviceOption() for kind in DEVICES]


def device_of(option: DeviceOption) -> str:
    if option.device_type not in DEVICES:
        present = ", ".join(map(type_name, DEVICES))
        raise UnsupportedError(f"the device type {type_name(option.device_type)} is not available; use {present}")
    return DEVICES[option.device_type]


def type_name(device_type: int) -> str:
    names = {number: name for name, number in caffe2_pb2.DeviceTypeProto.items()}
    return names.get(device_type, str(device_type)).removeprefix("PROTO_")
