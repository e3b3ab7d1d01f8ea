"""Finds the backend of an array or a function. Each is imported only once its library has been."""

from __future__ import annotations

import inspect
import sys
from typing import Any

import array_api_compat
import numpy as np

from oplab.checker.backends.adapter import Adapter
from oplab.checker.backends.numpy.backend import NUMPY
from oplab.checker.backends.protocol import Backend
from oplab.errors import DeviceError
from oplab.workers.walk import reached

FRAMEWORKS = ("torch", "jax", "cupy")
_PACKAGES = {"jaxlib": "jax", "triton": "torch", "scipy": "numpy", "numba": "numpy", "cupyx": "cupy"}


def backend_named(framework: str, device: Any = None) -> Backend:
    try:
        if framework == "torch":
            from oplab.checker.backends.pytorch.backend import Torch

            return Torch(device)
        if framework == "jax":
            from oplab.checker.backends.jax.backend import Jax

            return Jax(device)
        from oplab.checker.backends.cupy import CuPy

        return CuPy(device)
    except ModuleNotFoundError as error:
        raise DeviceError(f"these inputs are {framework}'s arrays, and {error.name} is missing; install it") from error


def backend_of(value: Any) -> Backend:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return NUMPY
    if array_api_compat.is_torch_array(value):
        return backend_named("torch", value.device)
    if array_api_compat.is_jax_array(value):
        return backend_named("jax", min(f"{each.platform}:{each.id}" for each in value.devices()))
    return backend_named("cupy", f"cuda:{value.device.id}") if array_api_compat.is_cupy_array(value) else NUMPY


def adapter_on(backend: Backend, function: Any) -> Adapter:
    if backend.name == "torch":
        from oplab.checker.backends.pytorch.modules import torch_adapter

        return torch_adapter(function, backend.device, ())
    if backend.name == "jax":
        from oplab.checker.backends.jax.backend import JaxFunction

        return JaxFunction("from_jax", backend, function)
    return Adapter("check", backend, function)


def _package(value: Any) -> str:
    name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None) or type(value).__module__
    return _PACKAGES.get(package := str(name).partition(".")[0], package)


def library_of(function: Any) -> str | None:
    """The library whose arrays a function evidently takes: it is that one's own, or of a class that is."""
    owner = getattr(function, "__self__", function) if getattr(function, "__name__", "") == "apply" else function
    classes = (owner if isinstance(owner, type) else type(owner)).__mro__
    found = [*map(_package, classes), _package(owner)]
    if "torch" in sys.modules and (is_compiled(function) or launches_triton(function)):
        return "torch"
    return next((each for each in found if each in (*FRAMEWORKS, "numpy")), None)


def libraries_used(function: Any) -> set[str]:
    return {_package(each) for each in reached(function)} & {*FRAMEWORKS, "numpy"}


def is_compiled(function: Any) -> bool:
    """By `torch.compile`."""
    own = getattr(function, "__dict__", {})
    return bool({"_torchdynamo_orig_callable", "dynamo_ctx"} & own.keys() or own.get("_compiled_call_impl"))


def is_triton_kernel(value: Any) -> bool:
    jit = sys.modules.get("triton.runtime.jit")
    return jit is not None and isinstance(value, jit.KernelInterface)


def launches_triton(function: Any) -> bool:
    return "triton" in sys.modules and any(map(is_triton_kernel, reached(getattr(function, "kernel", function))))
