"""MKL can be named, and is never available."""

from __future__ import annotations

from oplab.caffe2.errors import missing_names
from oplab.caffe2.proto.caffe2_pb2 import PROTO_MKLDNN, DeviceOption
from oplab.caffe2.python.hypothesis_test_util import (
    cpu_do,
    device_checker_device_options,
    device_options,
    gcs,
    gcs_cpu_only,
    gcs_gpu_only,
    gpu_do,
    gradient_checker_device_option,
)

__all__ = ["cpu_do", "device_checker_device_options", "device_options", "gcs", "gcs_cpu_only", "gcs_gpu_only"]
__all__ += ["gpu_do", "gradient_checker_device_option", "mkl_do"]
__getattr__ = missing_names(__name__)

mkl_do = DeviceOption(device_type=PROTO_MKLDNN)
