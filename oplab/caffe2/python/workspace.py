"""The named workspaces, one of which is current."""

from __future__ import annotations

import timeit
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from oplab.caffe2 import devices, programs, table
from oplab.caffe2.errors import Caffe2Error, missing_names
from oplab.caffe2.messages import data_type_of, dtype_of
from oplab.caffe2.proto import caffe2_pb2
from oplab.caffe2.proto.caffe2_pb2 import DeviceOption, NetDef
from oplab.caffe2.scopes import CurrentDeviceScope
from oplab.caffe2.workspaces import CreatedNet, Workspace, name_of, serialized
from oplab.types import TensorType

__all__ = [
    "BenchmarkNet", "Blobs", "C", "CreateBlob", "CreateNet", "CurrentWorkspace", "FeedBlob", "FetchBlob", "FetchBlobs",
    "GetCuDNNVersion", "GetGpuPeerAccessPattern", "GetHIPVersion", "GetNetName", "GlobalInit", "GpuDeviceType",
    "HasBlob", "InferShapesAndTypes", "Nets", "NumCudaDevices", "NumGpuDevices", "RegisteredOperators",
    "ResetWorkspace", "RunNet", "RunNetOnce", "RunOperatorOnce", "RunOperatorsOnce", "SwitchWorkspace", "Workspace",
    "WorkspaceGuard", "Workspaces", "blobs", "has_cuda_support", "has_gpu_support", "has_hip_support",
]  # fmt: skip
__getattr__ = missing_names(__name__)

C = SimpleNamespace(Workspace=Workspace)

GpuDeviceType = caffe2_pb2.PROTO_CUDA
has_cuda_support = has_gpu_support = bool(devices.count(GpuDeviceType))
has_hip_support = False

_workspaces = {"default": Workspace()}
_name = "default"


def NumGpuDevices() -> int:
    return devices.count(GpuDeviceType)


def GetGpuPeerAccessPattern() -> np.ndarray:
    return np.eye(NumGpuDevices(), dtype=bool)


def GetCuDNNVersion() -> int:
    """0, which says that there is none. The same holds for HIP."""
    return 0


NumCudaDevices, GetHIPVersion = NumGpuDevices, GetCuDNNVersion


def GlobalInit(args: Sequence[str]) -> None:
    """Accepts Caffe2's flags, none of which has a meaning here."""


def RegisteredOperators() -> list[str]:
    return sorted(table.entries())


# Workspaces


def Workspaces() -> list[str]:
    return sorted(_workspaces)


def CurrentWorkspace() -> str:
    return _name


def SwitchWorkspace(name: str | bytes, create_if_missing: bool = False) -> None:
    global _name
    name = name_of(name)
    if name not in _workspaces:
        if not create_if_missing:
            raise Caffe2Error(f"there is no workspace named {name!r}; pass create_if_missing=True")
        _workspaces[name] = Workspace()
    _name = name


@contextmanager
def WorkspaceGuard(workspace_name: str | bytes) -> Iterator[None]:
    before = _name
    SwitchWorkspace(workspace_name, True)
    try:
        yield
    finally:
        SwitchWorkspace(before)


def ResetWorkspace(root_folder: str | None = None) -> bool:
    _workspaces[_name] = Workspace()
    programs.of_net.cache_clear()  # Their plans hold buffers.
    programs.of_operator.cache_clear()
    return True


# Blobs


def FeedBlob(name: Any, arr: Any, device_option: DeviceOption | None = None) -> bool:
    return _workspaces[_name].feed_blob(name, arr, device_option or CurrentDeviceScope())


def FetchBlob(name: Any) -> Any:
    return _workspaces[_name].fetch_blob(name)


def FetchBlobs(names: Iterable[Any]) -> list[Any]:
    return list(map(FetchBlob, names))


def HasBlob(name: Any) -> bool:
    return _workspaces[_name].has_blob(name)


def CreateBlob(name: Any) -> bool:
    _workspaces[_name].create_blob(name)
    return True


def Blobs() -> list[str]:
    return list(_workspaces[_name].blobs)


class _Blobs(MutableMapping[Any, Any]):
    def __getitem__(self, name: Any) -> Any:
        return FetchBlob(name)

    def __setitem__(self, name: Any, value: Any) -> None:
        FeedBlob(name, value)

    def __delitem__(self, name: Any) -> None:
        if not _workspaces[_name].remove_blob(name):
            raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return HasBlob(name)

    def __iter__(self) -> Iterator[str]:
        return iter(Blobs())

    def __len__(self) -> int:
        return len(Blobs())


blobs = _Blobs()


# Running


def RunOperatorOnce(operator: Any) -> bool:
    programs.of_operator(serialized(operator)).run(_workspaces[_name].tensors)
    return True


def RunOperatorsOnce(operators: Iterable[Any]) -> bool:
    return all(map(RunOperatorOnce, operators))


def RunNetOnce(net: Any) -> bool:
    _workspaces[_name].run(net)
    return True


def CreateNet(net: Any, overwrite: bool = False, input_blobs: Iterable[Any] | None = None) -> bool:
    for name in input_blobs or ():
        CreateBlob(name)
    _workspaces[_name].create_net(net, overwrite)
    return True


def GetNetName(net: Any) -> str:
    return net.name if isinstance(net, NetDef) else name_of(net)


def Nets() -> list[str]:
    return sorted(_workspaces[_name].nets)


def _created(net: Any) -> CreatedNet:
    name, nets = GetNetName(net), _workspaces[_name].nets
    if name not in nets:
        raise Caffe2Error(f"the workspace has no net named {name!r}; call CreateNet first, or use RunNetOnce")
    return nets[name]


def RunNet(name: Any, num_iter: int = 1, allow_fail: bool = False) -> bool:
    """As in Caffe2, an operator's refusal is raised even with `allow_fail`."""
    net = _created(name)
    for _ in range(num_iter):
        net.run()
    return True


def BenchmarkNet(name: Any, warmup_runs: int, main_runs: int, run_individual: bool) -> list[float]:
    """Milliseconds for a run of the net; then, with `run_individual`, for each operator run by itself."""
    if warmup_runs < 0 or main_runs < 1:
        raise Caffe2Error(f"{warmup_runs} and {main_runs} are not counts of warm-up runs and of at least one main run")
    net, workspace = _created(name), _workspaces[_name]
    runs = [net.run]
    for op in net.program.net.op if run_individual else ():
        alone = NetDef(op=[op], device_option=net.program.net.device_option)
        runs.append(CreatedNet(workspace, programs.Program(alone)).run)
    times = []
    for run in runs:
        timeit.timeit(run, number=warmup_runs)
        times.append(timeit.timeit(run, number=main_runs) / main_runs * 1000)
    return times


def InferShapesAndTypes(
    nets: Iterable[Any],
    blob_dimensions: Mapping[Any, Sequence[int]] | None = None,
    nets_proto: bool = False,
    blob_types: Mapping[Any, int] | None = None,
) -> tuple[dict[str, list[Any]], dict[str, int]]:
    """From the workspace's blobs, or from `blob_dimensions`. A blob whose shape does not follow is left out."""
    known: dict[str, np.ndarray | TensorType]
    if blob_dimensions is None:
        tensors = _workspaces[_name].tensors
        known = {name: tensors.view(name) for name in tensors}
    else:
        known = {
            name_of(name): TensorType(dtype_of((blob_types or {}).get(name, caffe2_pb2.TensorProto.FLOAT)), list(shape))
            for name, shape in blob_dimensions.items()
        }
    types = programs.infer_types([NetDef.FromString(serialized(net)) for net in nets], known)
    shapes = {name: list(each.shape) for name, each in types.items()}
    return shapes, {name: data_type_of(each.dtype) for name, each in types.items()}
