"""Caffe2's golden files: a zip with an operator, its gradient operators, and pickled inputs and outputs."""

from __future__ import annotations

import io
import itertools
import math
import pickle
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from oplab.caffe2.proto.caffe2_pb2 import OperatorDef
from oplab.errors import FormatError
from oplab.writing import write_atomically

MAX_MEMBER_BYTES = 2**28


@dataclass
class Golden:
    op: OperatorDef
    grad_ops: list[OperatorDef]
    inputs: list[Any]
    outputs: list[Any]
    device_type: int


class _PickledDtype:
    """NumPy trusts a pickled dtype's state, which could pass raw bytes off as objects. This reads only plain ones."""

    def __init__(self, code: Any, *flags: Any) -> None:
        self.dtype = np.dtype(code)
        if self.dtype.kind not in "biufSUO":
            raise FormatError(f"it holds the dtype {self.dtype}, which no tensor has")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _PickledArray:
    def __init__(self, *ignored: Any) -> None:
        self.array: np.ndarray | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, pickled, is_fortran, data = state
        if pickled.dtype.hasobject:
            self.array = np.fromiter(map(_unwrapped, data), object).reshape(shape)
        else:
            self.array = np.frombuffer(data, pickled.dtype).reshape(shape, order="F" if is_fortran else "C").copy()


def _unwrapped(item: Any) -> Any:
    return item.array if isinstance(item, _PickledArray) else item


_ALLOWED = {
    ("numpy.core.multiarray", "_reconstruct"): _PickledArray,
    ("numpy._core.multiarray", "_reconstruct"): _PickledArray,
    ("numpy", "ndarray"): _PickledArray,
    ("numpy", "dtype"): _PickledDtype,
    ("numpy", "float32"): np.float32,
    ("_codecs", "encode"): lambda text, encoding: text.encode("latin-1"),  # How protocol 2 spells bytes.
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise FormatError(f"it names {module}.{name}, and a golden file may hold only arrays and plain values")
        return _ALLOWED[module, name]


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > MAX_MEMBER_BYTES:
        raise FormatError(f"{name} unpacks to more than {MAX_MEMBER_BYTES} bytes")
    return archive.read(name)


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    data = _member(archive, f"{name}.npy")
    file = io.BytesIO(data)
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.hasobject:
        return _Unpickler(file, encoding="bytes").load().array
    if math.prod(shape) * max(dtype.itemsize, 1) > len(data):
        raise FormatError(f"{name} has {len(data)} bytes, too few for the shape {list(shape)} that it declares")
    return np.load(io.BytesIO(data))


def read(path: Path) -> Golden:
    """No code in the file is run."""
    try:
        with zipfile.ZipFile(path) as archive, zipfile.ZipFile(io.BytesIO(_member(archive, "inout.npz"))) as arrays:
            names = itertools.takewhile(archive.namelist().__contains__, (f"grad_{at}.pb" for at in itertools.count()))
            op, *grad_ops = (OperatorDef.FromString(_member(archive, name)) for name in ("op.pb", *names))
            inputs, outputs = (list(_array(arrays, name)) for name in ("inputs", "outputs"))
            return Golden(op, grad_ops, inputs, outputs, int(_array(arrays, "device_type")))
    except (
        zipfile.BadZipFile, zlib.error, pickle.UnpicklingError, DecodeError, EOFError, LookupError, ValueError,
        TypeError, AttributeError,
    ) as error:  # fmt: skip
        raise FormatError(f"{path} is not a Caffe2 golden file: {error}") from None


def write(path: Path, golden: Golden) -> None:
    arrays, whole = io.BytesIO(), io.BytesIO()
    inputs, outputs = (np.fromiter(values, object) for values in (golden.inputs, golden.outputs))
    np.savez_compressed(arrays, inputs=inputs, outputs=outputs, device_type=golden.device_type)
    with zipfile.ZipFile(whole, "w") as archive:
        archive.writestr(zipfile.ZipInfo("op.pb"), golden.op.SerializeToString())
        for at, op in enumerate(golden.grad_ops):
            archive.writestr(zipfile.ZipInfo(f"grad_{at}.pb"), op.SerializeToString())
        archive.writestr(zipfile.ZipInfo("inout.npz"), arrays.getvalue())
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, whole.getvalue())
