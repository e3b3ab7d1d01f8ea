"""`caffe2.python.scope`."""

from oplab.caffe2.errors import missing_names
from oplab.caffe2.scopes import (
    CurrentDeviceScope,
    CurrentNameScope,
    DeviceScope,
    EmptyDeviceScope,
    EmptyNameScope,
    NameScope,
)

__all__ = ["CurrentDeviceScope", "CurrentNameScope", "DeviceScope", "EmptyDeviceScope", "EmptyNameScope", "NameScope"]
__getattr__ = missing_names(__name__)
