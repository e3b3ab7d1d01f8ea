"""The one place that says which of Caffe2's devices exist here, and what oplab calls them."""

from __future__ import annotations

import os
import warnings

from oplab.caffe2.errors import UnsupportedError
from oplab.caffe2.proto import caffe2_pb2
from oplab.caffe2.proto.caffe2_pb2 import DeviceOption
from oplab.graph import Graph
from oplab.runtime.devices import holds, problem_with, require

GPU_TYPES = (caffe2_pb2.PROTO_CUDA, caffe2_pb2.PROTO_HIP)


class DeviceWarning(UserWarning):
    """Something that was asked of a device did not happen there."""


def _present() -> dict[int, str]:
    """`OPLAB_CAFFE2_DEVICE` says what stands for CUDA: "cuda", "cuda-sim", or "cpu" for nothing."""
    device = os.environ.get("OPLAB_CAFFE2_DEVICE") or ("cpu" if problem_with("cuda") else "cuda")
    require(device)
    return {caffe2_pb2.PROTO_CPU: "cpu"} | ({} if device == "cpu" else {caffe2_pb2.PROTO_CUDA: device})


DEVICES = _present()
"""oplab's name for each device type that can run operators."""


def count(device_type: int) -> int:
    return int(device_type in DEVICES)


def options() -> list[DeviceOption]:
    """One option for each device that is present, the CPU first."""
    return [DeviceOption(device_type=kind) if kind else DeviceOption() for kind in DEVICES]


def device_of(option: DeviceOption) -> str:
    if option.device_type not in DEVICES:
        present = ", ".join(map(type_name, DEVICES))
        hint = ", or set OPLAB_CAFFE2_DEVICE=cuda-sim to simulate it" * (option.device_type == caffe2_pb2.PROTO_CUDA)
        raise UnsupportedError(f"the device type {type_name(option.device_type)} is not available; use {present}{hint}")
    return DEVICES[option.device_type]


def fall_back(graph: Graph) -> None:
    """Moves to the CPU, with a warning, the nodes that cannot run on CUDA. Caffe2 too runs some operators that way."""
    for node in graph.nodes:
        if node.device:
            dtypes = [value.dtype for value in (*node.input_values, *node.output_values)]
            if "cuda" not in node.bound()[0].kernels or not all(map(holds, dtypes)):
                message = f"{node.op} on {dtypes[0]} has no CUDA kernel, so it runs on the CPU"
                warnings.warn(message, DeviceWarning, stacklevel=1)
                node.device = None


def type_name(device_type: int) -> str:
    names = {number: name for name, number in caffe2_pb2.DeviceTypeProto.items()}
    return names.get(device_type, str(device_type)).removeprefix("PROTO_")
