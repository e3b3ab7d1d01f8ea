"""Workspace files."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from oplab.errors import FormatError
from oplab.formats import files, workspace_pb2
from oplab.formats.files import PathLike
from oplab.formats.tensors import decode_tensor, encode_tensor
from oplab.runtime import Workspace

KIND = "workspace"
VERSION = 1


def save_blobs(blobs: Mapping[str, np.ndarray], path: PathLike) -> None:
    if (size := sum(blob.nbytes for blob in blobs.values())) > files.MAX_PAYLOAD:
        raise FormatError(
            f"{path}: the blobs take {size} bytes, over the 2 GiB that one file holds; save them in parts"
        )
    message = workspace_pb2.Workspace()
    for name, blob in blobs.items():
        with files.converting(f"blob {name!r}"):
            message.blobs.add(name=name, tensor=encode_tensor(blob))
    files.write(path, KIND, VERSION, message)


def load_blobs(path: PathLike) -> dict[str, np.ndarray]:
    blobs = {}
    for blob in files.load(path, KIND, VERSION, workspace_pb2.Workspace()).blobs:
        with files.converting(f"{path}: blob {blob.name!r}"):
            if not blob.name or blob.name in blobs or blob.tensor.strides:
                raise FormatError("a blob needs a name of its own, and C order")
            blobs[blob.name] = decode_tensor(blob.tensor)
    return blobs


def load_workspace(path: PathLike) -> Workspace:
    return Workspace.load(path)
