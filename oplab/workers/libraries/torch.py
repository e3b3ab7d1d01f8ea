"""What it takes for PyTorch code to behave in a worker as it does here: custom operators, compiling, and settings."""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
import os
import pkgutil
import sys
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS
from torch._ops import OpOverload, OpOverloadPacket
from torch.library import CustomOpDef
from torch.nn.utils.parametrize import is_parametrized
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from oplab.workers.libraries.protocol import Library
from oplab.workers.refusals import Unsendable
from oplab.workers.walk import is_users

_FLAGS = (
    *(f"{owner}fp32_precision" for owner in ("", "cudnn.", "cudnn.conv.", "cudnn.rnn.", "cuda.matmul.")),
    *(f"mkldnn.{owner}fp32_precision" for owner in ("", "matmul.", "conv.", "rnn.")),
    *(f"cuda.matmul.allow_{dtype}_reduced_precision_reduction" for dtype in ("fp16", "bf16")),
    *("cudnn.enabled", "cudnn.benchmark", "cudnn.deterministic", "mkldnn.enabled"),
)
"""Attributes under `torch.backends`. A release of PyTorch has some of them."""
_CONFIGS = ("torch._dynamo.config", "torch._inductor.config")


class Torch(Library):
    def reduce(self, value: Any) -> Any:
        return _reduce(value)

    def is_compiled(self, value: Any) -> bool:
        return _is_compile_context(value)

    def setup(self, functions: Collection[Any], names: Collection[str]) -> list[Callable[[], Any]]:
        # A function may look a custom operator up in `torch.ops`. Unpickling its definition registers it.
        named = [each for each in OPDEFS.values() if each._namespace in names and each._name in names]
        modes = [*torch.overrides._get_current_function_mode_stack(), *_get_current_dispatch_mode_stack()]
        if active := [type(each).__name__ for each in modes if type(each).__name__ != "DeviceContext"]:
            raise Unsendable(f"the PyTorch mode {active[0]} is active")
        return [partial(_require_kernels, _python_kernels()), *_settings(), partial(len, named)]

    def random_state(self) -> list[Callable[[], Any]]:
        return [partial(torch.set_rng_state, torch.get_rng_state())]

    def warm_up(self) -> None:
        importlib.import_module("torch._dynamo")  # A first backward or custom operator imports most of it.


def _python_kernels() -> set[str]:
    """The built-in operators that have been given a kernel through `torch.library`."""
    return {key for key in torch.library._impls if key.startswith("aten/") and key.endswith(("CPU", "CUDA"))}


def _require_kernels(callers: set[str]) -> None:
    if missing := callers - _python_kernels():
        raise Unsendable(f"the kernel {min(missing)} has been replaced")


def _settings() -> list[Callable[[], Any]]:
    cuda = torch.backends.cuda
    calls = [
        partial(torch.set_default_dtype, torch.get_default_dtype()),
        partial(torch.set_grad_enabled, torch.is_grad_enabled()),
        partial(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled()),
        partial(_set_threads, torch.get_num_threads()),
        partial(_load, sorted(torch.ops.loaded_libraries)),
        partial(_set_device, torch.get_default_device(), torch.cuda.is_initialized() and torch.cuda.current_device()),
        partial(
            torch._C._set_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        ),
    ]
    for device in ("cpu", "cuda"):
        calls.append(partial(torch.set_autocast_enabled, device, torch.is_autocast_enabled(device)))
        calls.append(partial(torch.set_autocast_dtype, device, torch.get_autocast_dtype(device)))
    for kernel in ("flash", "mem_efficient", "math", "cudnn"):
        calls.append(partial(getattr(cuda, f"enable_{kernel}_sdp"), getattr(cuda, f"{kernel}_sdp_enabled")()))
    return [*calls, partial(_set_flags, _flags(), _matmul_precision())]


def _flags() -> dict[str, Any]:
    values = {
        flag: functools.reduce(lambda x, name: getattr(x, name, None), flag.split("."), torch.backends)
        for flag in _FLAGS
    }
    return {flag: value for flag, value in values.items() if value is not None}


def _matmul_precision() -> str | None:
    try:
        return str(torch.get_float32_matmul_precision())
    except RuntimeError:  # It was set through `fp32_precision`.
        return None


def _set_flags(wanted: dict[str, Any], matmul_precision: str | None) -> None:
    if matmul_precision not in (None, _matmul_precision()):
        torch.set_float32_matmul_precision(matmul_precision)
    for flag, value in wanted.items():
        if _flags()[flag] != value:
            *owners, name = flag.split(".")
            setattr(functools.reduce(getattr, owners, torch.backends), name, value)


def _set_threads(count: int) -> None:
    """Never more than the environment allows, which is how a campaign limits its workers."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    torch.set_num_threads(min(count, int(limit)) if limit.isdecimal() else count)


def _set_device(default: torch.device, gpu: int) -> None:
    if default != torch.get_default_device():
        torch.set_default_device(default)
    if gpu or torch.cuda.is_initialized():
        torch.cuda.set_device(int(gpu))


def _load(libraries: list[str]) -> None:
    for library in libraries:
        torch.ops.load_library(library)


def _reduce(value: Any) -> Any:
    if isinstance(value, OpOverload | OpOverloadPacket):
        packet = value.overloadpacket if isinstance(value, OpOverload) else value
        return _registered, (str(value), sorted(torch.ops.loaded_libraries), OPDEFS.get(packet._qualified_op_name))
    if isinstance(value, CustomOpDef):
        return _reduce_custom_operator(value)
    if value is torch.ops or type(value).__name__ == "_OpNamespace":
        return pkgutil.resolve_name, (value.__name__.replace("torch.", "torch:", 1),)
    if inspect.isfunction(value) and vars(value).get("_torchdynamo_wrapper_id") == id(value):
        context = inspect.getclosurevars(value).nonlocals["self"]
        return operator.call, (context, value._torchdynamo_orig_callable)  # type: ignore[attr-defined]
    if _is_compile_context(value):  # Its own pickle forgets `fullgraph` and `dynamic`.
        backend = sys.modules["torch._dynamo.eval_frame"].innermost_backend(value.callback)
        configs = {name: sys.modules[name].save_config() for name in _CONFIGS if name in sys.modules}
        return _compile_context, (backend, value.fullgraph, value._dynamic, configs)
    # A module's own pickle forgets that it was compiled, and refuses parametrisations.
    if isinstance(value, torch.nn.Module) and (vars(value).get("_compiled_call_impl") or is_parametrized(value)):
        return object.__new__, (type(value),), vars(value)
    if isinstance(value, torch.TypedStorage):  # A tensor makes a new one each time, which would part views.
        return _typed, (value._untyped_storage, value.dtype)
    if isinstance(value, torch.UntypedStorage) and value.device.type != "meta":
        return _storage, (
            torch.empty(0, dtype=torch.uint8, device=value.device).set_(value).numpy(force=True),
            value.device,
        )
    return NotImplemented


def _storage(data: Any, device: torch.device) -> torch.UntypedStorage:
    return torch.tensor(data, device=device).untyped_storage()


def _typed(storage: torch.UntypedStorage, dtype: torch.dtype) -> torch.TypedStorage:
    return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _is_compile_context(value: Any) -> bool:
    return type(value).__name__ == "OptimizeContext"


def _compile_context(backend: Any, fullgraph: bool, dynamic: bool | None, configs: dict[str, bytes]) -> Any:
    for name, saved in configs.items():
        importlib.import_module(name).load_config(saved)
    return torch._dynamo.optimize(backend, nopython=fullgraph, dynamic=dynamic)


def _reduce_custom_operator(custom: CustomOpDef) -> Any:
    """A library's operator is imported, and any other is defined again from its parts."""
    module, name = custom._init_fn.__module__, custom._init_fn.__name__
    if not is_users(module) and getattr(sys.modules.get(module), name, None) is custom:
        return pkgutil.resolve_name, (f"{module}:{name}",)
    kernels = {
        device: inspect.getclosurevars(inspect.unwrap(kernel)).nonlocals["fn"]
        for device, kernel in custom._backend_fns.items()
        if device not in custom._disabled_kernel
    }
    # The parts come as state, since they may refer to the operator itself.
    parts = custom._init_fn, kernels, custom._abstract_fn, custom._backward_fn, custom._setup_context_fn
    return _declared, (custom._qualname, custom._schema), parts, None, None, _register_parts


def _registered(name: str, libraries: list[str], definition: CustomOpDef | None) -> Any:
    """Unpickling `definition` has registered it."""
    _load(libraries)
    return functools.reduce(getattr, name.split("."), torch.ops)


def _declared(name: str, schema: str) -> CustomOpDef:
    """It takes the place of any earlier definition, whose parts may be another check's."""
    return CustomOpDef(*name.split("::"), schema, _declared, tags=())


def _register_parts(custom: CustomOpDef, parts: tuple[Any, ...]) -> None:
    custom._init_fn, kernels, fake, backward, setup_context = parts
    for device, kernel in kernels.items():
        custom.register_kernel(device, kernel)
    if fake:
        custom.register_fake(fake)
    if backward:
        custom.register_autograd(backward, setup_context=setup_context)
