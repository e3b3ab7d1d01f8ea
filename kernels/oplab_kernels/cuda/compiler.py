"""Compiles a kernel for a GPU that is not there."""

from __future__ import annotations

import contextlib
import functools
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numba
from numba import cuda

ARCHITECTURE = (9, 0)


@functools.cache
def is_available() -> bool:
    """It takes numba-cuda, and NVIDIA's compiler libraries, which `numba-cuda[cu12]` and `[cu13]` bring."""
    if numba.config.ENABLE_CUDASIM or getattr(cuda, "implementation", "") != "NVIDIA":
        return False
    try:
        ptx(cuda.jit(lambda: None), ())
    except Exception:  # Each missing library has an error of its own.
        return False
    return True


def types_of(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The signature of a launch on device arrays that are like these NumPy arrays."""
    from numba.cuda.typing.typeof import typeof

    return tuple(map(typeof, arguments))


def _without_a_gpu() -> contextlib.AbstractContextManager[Any]:
    # Told the kernel's architecture, Numba still asks the driver for that of each device function.
    absent = SimpleNamespace(compute_capability=ARCHITECTURE)
    pretence = mock.patch("numba.cuda.dispatcher.get_current_device", return_value=absent)
    return contextlib.nullcontext() if cuda.driver.driver.is_available else pretence


def with_types(kernel: Any, signature: tuple[Any, ...]) -> Any:
    """Numba's result, which has the type of each variable. NVIDIA's compiler has its say too, if it is there."""
    from numba.cuda.compiler import compile_cuda

    if is_available():
        ptx(kernel, signature)
    # Until it makes PTX, Numba only asks that library how to label its modules.
    labels = SimpleNamespace(data_layout="", get_ir_version=lambda: (0, 0, 0, 0))
    pretence = mock.patch("numba.cuda.cudadrv.nvvm.NVVM", return_value=labels)
    with _without_a_gpu(), contextlib.nullcontext() if is_available() else pretence:
        return compile_cuda(kernel.py_func, None, signature, cc=ARCHITECTURE)


def ptx(kernel: Any, signature: tuple[Any, ...]) -> str:
    with _without_a_gpu():
        return cuda.compile_ptx(kernel.py_func, signature, cc=ARCHITECTURE)[0]


def assembly_log(ptx: str) -> str:
    """What ptxas says as it makes a cubin of this: the registers, and the memory of each kind."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    options = LinkerOptions(arch="sm_{}{}".format(*ARCHITECTURE), ptxas_options="-v", no_cache=True)
    linker = Linker(ObjectCode.from_ptx(ptx.encode()), options=options)
    linker.link("cubin")
    return str(linker.get_info_log())
