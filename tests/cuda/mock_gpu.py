"""A stand-in for NVIDIA's driver, so that the device `cuda` can be tested where there is none.

All of Numba is real: its device arrays, typing, compiler and packing of arguments. Each kernel is linked to a cubin for
sm_90, which nothing here can run; the LLVM IR that it was made from runs on the CPU instead, so unlike the simulator
this computes with the types that the compiler chose. It says nothing about NVIDIA's code generator, or about speed.
"""

import contextlib
import ctypes
import functools
import math
import re
from types import SimpleNamespace
from unittest import mock

import llvmlite.binding as llvm
import numpy as np
from numba.cuda import codegen, dispatcher
from numba.cuda.cudadrv import devices as contexts
from numba.cuda.cudadrv import driver
from oplab_kernels.cuda.compiler import ARCHITECTURE
from oplab_kernels.cuda.simulator import Simulation
from oplab_kernels.cuda.simulator.arithmetic import LIBDEVICE
from oplab_kernels.cuda.simulator.scheduler import WARP, Dim3, Launch

from oplab.runtime import devices

C_TYPES = {"void": None, "float": ctypes.c_float, "double": ctypes.c_double}
C_TYPES |= {"i16": ctypes.c_uint16, "i32": ctypes.c_int32, "i64": ctypes.c_int64}
C_TYPES |= {f"{name}*": ctypes.POINTER(C_TYPES[name]) for name in ("float", "double")}
ASSEMBLY = re.compile(r'call (\w+) asm +"(cvt[\w.]+) [^"]*", "[^"]*"\((\w+)')
EXTERNAL = re.compile(r'^declare (\w+) @"((?:__nv_|nvvm\.|cvt\.)[\w.]+)"\((.*)\)', re.MULTILINE)
SHUFFLE = re.compile(r'^declare \{i32, i1\} @"llvm.nvvm.shfl.sync.i32".*', re.MULTILINE)
SHUFFLE_BY_CALLBACK = """declare i32 @"nvvm.shuffle"(i32 %a, i32 %b, i32 %c, i32 %d, i32 %e)
define internal {i32, i1} @"nvvm.shfl.sync.i32"(i32 %a, i32 %b, i32 %c, i32 %d, i32 %e) {
  %value = call i32 @"nvvm.shuffle"(i32 %a, i32 %b, i32 %c, i32 %d, i32 %e)
  %pair = insertvalue {i32, i1} {i32 0, i1 true}, i32 %value, 0
  ret {i32, i1} %pair
}"""
"""A callback cannot return a pair."""
BUTTERFLY = 3
ALIGNMENT = 256

running = None
log = SimpleNamespace(cubins={}, copies=[], waits=[])
"""The cubins by kernel and signature, the directions of copies, and the streams that were waited for."""


def special_register(name, axis):
    thread = running.thread
    whole = {"tid": thread.index, "ntid": running.block, "ctaid": thread.block.index, "nctaid": running.grid}
    return getattr(whole[name], axis)


def atomic_add(pointer, value):
    old = pointer[0]
    pointer[0] = old + value
    return old


def shuffle(mask, mode, value, lanes, clamp):
    assert mode == BUTTERFLY
    lane = running.thread.number % WARP
    return running.meet(running.thread.warp, lane, value, mask % 2**WARP)[lane ^ lanes]


def implementation_of(name):
    if name.startswith("nvvm.read.ptx.sreg."):
        return functools.partial(special_register, *name.split(".")[-2:])
    if name == "nvvm.barrier0":
        return lambda: running.barrier(running.thread.block, running.thread.number) and None
    if name == "nvvm.shuffle":
        return shuffle
    if name.startswith("nvvm.atomic.load.add"):
        return atomic_add
    if name.startswith("cvt.rn.f16"):
        return lambda x: int(np.float16(x).view(np.uint16))
    if name.startswith("cvt.f"):
        return lambda bits: float(np.uint16(bits).view(np.float16))
    name = name.removeprefix("__nv_")
    return getattr(LIBDEVICE, {"isnand": "isnan", "isfinited": "isfinite", "finitef": "isfinite"}.get(name, name))


@functools.cache
def provide(name, result, parameters):
    signature = ctypes.CFUNCTYPE(C_TYPES[result], *[C_TYPES[each] for each in parameters])
    callback = signature(implementation_of(name))
    llvm.add_symbol(name, ctypes.cast(callback, ctypes.c_void_p).value)
    return callback


def module_for_cpu(text):
    conversions = {f'declare {result} @"{name}"({operand} %x)\n' for result, name, operand in ASSEMBLY.findall(text)}
    text = ASSEMBLY.sub(r'call \1 @"\2"(\3', text) + "\n" + "".join(conversions)
    text = SHUFFLE.sub(SHUFFLE_BY_CALLBACK, text)
    text = text.replace("llvm.nvvm.", "nvvm.").replace("addrspacecast", "bitcast")
    text = re.sub(r" addrspace\(\d\)|^target .*", "", text, flags=re.MULTILINE)
    for result, name, parameters in EXTERNAL.findall(text):
        provide(name, result, tuple(re.findall(r"([\w*]+) %", parameters)))
    return llvm.parse_assembly(text)


@functools.cache
def load(library):
    log.cubins[library._entry_name] = bytes(library.get_cubin().code)
    module, *others = map(module_for_cpu, dict.fromkeys(library.llvm_strs))
    for other in others:
        module.link_in(other)
    engine = llvm.create_mcjit_compiler(
        module, llvm.Target.from_default_triple().create_target_machine(opt=0, jit=True)
    )
    engine.finalize_object()
    entry = ctypes.CFUNCTYPE(None)(engine.get_function_address(library._entry_name))
    return SimpleNamespace(kernel=entry, engine=engine, module=SimpleNamespace(initialized=True))


def launch(stream, config, kernel, *arguments):
    global running
    assert 0 < math.prod(config.block) <= 1024
    assert 0 < min(config.grid) <= max(config.grid[1:]) <= 65535
    packed = [ctypes.c_int64(each) if isinstance(each, int) else each for each in arguments]
    running = Launch(Simulation(), Dim3(*config.grid), Dim3(*config.block), 0)
    with np.errstate(all="ignore"):
        running.run(functools.partial(kernel, *packed), is_cooperative=False)


class Context:
    device = SimpleNamespace(id=0, name="mock", compute_capability=ARCHITECTURE, MULTIPROCESSOR_COUNT=2)

    def memalloc(self, size):
        memory = np.full(size + ALIGNMENT, 0xFF, np.uint8)
        address = memory.ctypes.data + -memory.ctypes.data % ALIGNMENT
        return driver.MemoryPointer(self, ctypes.c_void_p(address), size, owner=memory)

    def create_external_stream(self, handle):
        return driver.Stream(handle, external=True)

    def synchronize(self):
        log.waits.append("all")


def copier(direction):
    def copy(target, source, size):
        log.copies.append(direction)
        ctypes.memmove(int(target), int(source), size)

    return copy


@contextlib.contextmanager
def installed():
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    context = Context()
    calls = {f"cuMemcpy{direction}": copier(direction) for direction in ("HtoD", "DtoH", "DtoD")}
    calls |= {"cuStreamSynchronize": log.waits.append, "get_active_context": contextlib.nullcontext}
    with (
        mock.patch.dict(vars(driver.driver), calls),
        mock.patch.object(contexts._runtime, "get_or_create_context", return_value=context),
        mock.patch.multiple(
            codegen.CUDACodeLibrary, get_cufunc=lambda self: load(self), _ensure_cc=lambda *_: ARCHITECTURE
        ),
        mock.patch.multiple(dispatcher, launch=launch, LaunchConfig=SimpleNamespace),
        mock.patch.object(devices, "_problem_with_gpu", return_value=None),
    ):
        devices.problem_with.cache_clear()
        try:
            yield log
        finally:
            devices.problem_with.cache_clear()
