"""Devices: which there are, the arrays on them, and how a kernel is called there."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np
from oplab_kernels import cuda
from oplab_kernels.cpu import buffers

from oplab.errors import DeviceError, InputError
from oplab.inputs.matching import require_indices
from oplab.nesting import leaves, map_leaves
from oplab.operators.operator import require_device_name
from oplab.runtime.tensor import Tensor
from oplab.types import BFLOAT16, TensorType, kind_of, unmasked

_INSTALL = "pip install numba-cuda greenlet 'numpy<2.5'"
_DEFAULT_STREAM = 1
"""The legacy default stream, as `__cuda_array_interface__` numbers it. All kernels run on it."""


@functools.cache
def problem_with(device: str) -> str | None:
    """Why a device cannot be used here, or `None` if it can."""
    require_device_name(device)
    if device == "cpu":
        return None
    for module in ("numba_cuda", "greenlet") if device == "cuda-sim" else ("numba_cuda",):
        if not importlib.util.find_spec(module):
            return f"{module.replace('_', '-')} is not installed; {_INSTALL}"
    return _problem_with_gpu() if device == "cuda" else None


def _problem_with_gpu() -> str | None:
    from cuda import pathfinder  # Numba takes a second to import, and to say the same.

    try:
        pathfinder.load_nvidia_dynamic_lib("cuda")
    except pathfinder.DynamicLibNotFoundError:
        return "no GPU was found (NVIDIA's driver is not installed)"
    import numba.cuda

    if numba.config.ENABLE_CUDASIM:
        return "NUMBA_ENABLE_CUDASIM is set, which hides any GPU"
    if numba.cuda.is_available():
        return None
    if error := numba.cuda.cuda_error():
        return f"no GPU was found ({str(error).strip().splitlines()[0].rstrip('.:')})"
    return "NVIDIA's compiler libraries were not found; pip install 'numba-cuda[cu13]', or [cu12] for an older driver"


def require(device: str) -> None:
    if problem := problem_with(device):
        hint = "" if problem_with("cuda-sim") else "; device='cuda-sim' runs the same kernels on the simulator"
        raise DeviceError(f"the device {device!r} is not available: {problem}{hint}")


def using(device: str) -> contextlib.AbstractContextManager[Any]:
    """Within the block, `numba.cuda` means this device."""
    require(device)
    return cuda.simulator.simulating() if device == "cuda-sim" else contextlib.nullcontext()


class DeviceArray(Tensor):
    """A C-contiguous array on `"cuda"` or `"cuda-sim"`. Operators run where it is, and `np.asarray` fetches it."""

    __slots__ = ("device", "dtype", "native", "shape")
    shape: tuple[int, ...]

    def __init__(self, native: Any, device: str) -> None:
        self.native, self.device = native, device
        self.dtype, self.shape = native.dtype, native.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError(f"{self!r} cannot reach the host without a copy")
        _report_indices(self.device)
        return np.asarray(cuda.arrays.download(self.native), dtype)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __float__(self) -> float:
        return float(np.asarray(self))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device != "cuda":
            raise AttributeError("a simulated array has no memory on a GPU")
        return {**self.native.__cuda_array_interface__, "stream": _DEFAULT_STREAM}

    def copy(self) -> DeviceArray:
        copy = empty(TensorType.of(self), self.device)
        on(self.device, cuda.movement.copy)(self, copy)
        return copy

    def _overwritten(self, result: Any) -> DeviceArray:
        if type(result) is not DeviceArray:
            self._refuse("an update in place by a traced value")
        on(self.device, cuda.movement.copy)(result, self)
        return self

    def _refuse(self, action: str) -> NoReturn:
        raise DeviceError(f"{action} cannot run on {self!r}; use oplab.ops, or fetch the array with np.asarray")

    def __repr__(self) -> str:
        return f"<{TensorType.of(self)} on {self.device}>"


def device_of(array: Any) -> str:
    return array.device if type(array) is DeviceArray else "cpu"


def common_device(arrays: Any) -> str:
    """Where to run on these if the caller has not said: with those that are on a device."""
    found = {array.device for array in leaves(arrays) if type(array) is DeviceArray}
    if len(found) > 1:
        raise DeviceError(f"the operands are on {' and '.join(sorted(found))}; say where to run, with device=")
    return found.pop() if found else "cpu"


def overlap(first: Any, second: Any) -> bool:
    if device_of(first) != device_of(second):
        return False
    start, other_start = (cuda.arrays.address_of(array.native) for array in (first, second))
    return bool(-second.native.nbytes < other_start - start < first.native.nbytes)


def holds(dtype: np.dtype) -> bool:
    """Whether a GPU can."""
    return kind_of(dtype) in ("float", "integer", "boolean") and dtype.isnative


def _require_numbers(dtype: np.dtype, device: str) -> None:
    if not holds(dtype):
        raise DeviceError(f"{device!r} holds floats, integers and booleans, not {dtype}; use device='cpu'")


def empty(type_: TensorType, device: str) -> Any:
    if device == "cpu":
        return buffers.empty(type_.shape, type_.dtype)
    with using(device):
        _require_numbers(type_.dtype, device)
        return DeviceArray(cuda.arrays.empty(type_.shape, type_.dtype), device)


def to_device(array: Any, device: str) -> Any:
    """`array` on a device: itself if it is there, and otherwise a copy. On `"cpu"`, that is a NumPy array."""
    array = as_array(array)
    if device_of(array) == device:
        return array
    if device == "cpu":
        return np.asarray(array)
    with using(device):
        _require_numbers(array.dtype, device)
        return DeviceArray(cuda.arrays.upload(np.asarray(array)), device)


def beside(model: Any, tensor: Any) -> Any:
    """`tensor` on the device of `model`, unless either is only traced."""
    return to_device(tensor, model.device) if {type(model), type(tensor)} <= {np.ndarray, DeviceArray} else tensor


def as_array(value: Any) -> Any:
    """A NumPy array or a `DeviceArray`. Another library's GPU array is shared, unless it has to be made contiguous."""
    if type(value) in (np.ndarray, DeviceArray):
        return value
    interface = getattr(value, "__cuda_array_interface__", None)
    if interface is None:
        return np.asarray(unmasked(value))
    dtype = np.dtype(interface["typestr"])
    dtype = BFLOAT16 if dtype == "V2" else dtype  # The protocol has no name for it; this is what its users write.
    if interface.get("mask") is not None or any(stride % dtype.itemsize for stride in interface.get("strides") or ()):
        raise InputError("a GPU array with a mask, or with strides between elements, cannot be used; copy it first")
    with using("cuda"):
        _require_numbers(dtype, "cuda")
        return DeviceArray(cuda.foreign.adopt(interface, value, dtype), "cuda")


def on(device: str, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """`kernel` as a function of arrays that may be anywhere. It gets the device's own arrays."""
    if device == "cpu":
        return lambda *arguments: kernel(*map_leaves(np.asarray, arguments))

    def wrapped(result: Any) -> Any:
        return DeviceArray(cuda.foreign.contiguous(result), device) if hasattr(result, "copy_to_host") else result

    def call(*arguments: Any) -> Any:
        with using(device):
            returned = kernel(*map_leaves(lambda array: to_device(array, device).native, arguments))
            return map_leaves(lambda result: to_device(wrapped(result), device), returned)

    return call


class Indices(NamedTuple):
    """An input whose values must lie in `[0, size)`, or be `allowed`."""

    name: str
    array: Any
    size: int
    allowed: int = 0


GUARDED: dict[str, Callable[..., Indices | None]] = {}
"""The operators whose CUDA kernels are safe with any index. Each gives all that there is to validate in a call."""


def prepare(operator: Any, inputs: tuple[Any, ...], attrs: Mapping[str, Any], device: str) -> Any:
    """`operator.prepare`, for inputs that may be anywhere. Indices on a GPU are inspected there, without a wait."""
    if not operator.reads_values_before_launch:
        return operator.prepare(inputs, attrs)
    if device == "cuda" and operator.key in GUARDED:
        types, found = operator.infer(inputs, attrs), GUARDED[operator.key](*inputs, **attrs)
        if found and found.size and device_of(found.array) == "cuda" and found.array.dtype.kind in "iu":
            cuda.indices.inspect(f"{operator.name}: {found.name}", found.array.native, found.size, found.allowed)
            return types

    def fetched(array: Any) -> Any:
        return np.asarray(array) if array.dtype.kind in "iu" or not operator.built_in else array

    # The catalogue's validators read only integers, and the first input only if it holds indices.
    unread = int(operator.built_in and operator.input_names[0] != "indices")
    return operator.prepare((*inputs[:unread], *map_leaves(fetched, inputs[unread:])), attrs)


def _report_indices(device: str | None) -> None:
    if device == "cuda" and (fault := cuda.indices.first_fault()):
        try:
            require_indices(fault.name, fault.value, fault.size)
        except InputError as error:
            raise InputError(f"{error} (found on the GPU, in an earlier call, whose results are not valid)") from None


def synchronize(device: str | None) -> None:
    """Waits for the device's kernels, which run behind the host."""
    if device == "cuda":
        import numba.cuda

        numba.cuda.synchronize()
        _report_indices(device)
