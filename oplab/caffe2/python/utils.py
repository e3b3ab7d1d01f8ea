"""Conversions of arguments and layouts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from oplab.caffe2.errors import missing_names
from oplab.caffe2.messages import make_argument as MakeArgument
from oplab.caffe2.messages import value_of
from oplab.caffe2.proto.caffe2_pb2 import Argument

__all__ = ["NCHW2NHWC", "NHWC2NCHW", "ArgsToDict", "MakeArgument"]
__getattr__ = missing_names(__name__)


def ArgsToDict(args: Iterable[Argument]) -> dict[str, Any]:
    return {argument.name: value_of(argument) for argument in args}


def NHWC2NCHW(tensor: np.ndarray) -> np.ndarray:
    return np.moveaxis(tensor, -1, 1)


def NCHW2NHWC(tensor: np.ndarray) -> np.ndarray:
    return np.moveaxis(tensor, 1, -1)
