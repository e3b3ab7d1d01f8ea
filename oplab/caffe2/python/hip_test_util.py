"""HIP can be named, and is never available."""

from __future__ import annotations

from collections.abc import Iterable

from oplab.caffe2.errors import missing_names
from oplab.caffe2.proto.caffe2_pb2 import PROTO_HIP, DeviceOption

__all__ = ["run_in_hip"]
__getattr__ = missing_names(__name__)


def run_in_hip(gc: DeviceOption, dc: Iterable[DeviceOption]) -> bool:
    return any(option.device_type == PROTO_HIP for option in (gc, *dc))
