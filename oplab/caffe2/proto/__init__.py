"""`caffe2.proto`: the messages that describe nets."""

from oplab.caffe2.errors import missing_names
from oplab.caffe2.proto import caffe2_pb2

__all__ = ["caffe2_pb2"]

# Caffe2's users write the device types without their prefix.
vars(caffe2_pb2).update({name.removeprefix("PROTO_"): number for name, number in caffe2_pb2.DeviceTypeProto.items()})
vars(caffe2_pb2)["__getattr__"] = missing_names(caffe2_pb2.__name__)
