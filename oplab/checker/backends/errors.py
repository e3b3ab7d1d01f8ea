"""What an error says about the process and the machine, whichever library raised it."""

from __future__ import annotations

import errno
import re
import traceback

from oplab.checker.model.failure import OWN_FILES

_STICKY = {
    "CONTAINED": "Invalid access of peer GPU memory",
    "ILLEGAL_ADDRESS": "an illegal memory access",
    "LAUNCH_TIMEOUT": "the launch timed out",
    "ASSERT": "device-side assert",
    "HARDWARE_STACK_ERROR": "hardware stack error",
    "ILLEGAL_INSTRUCTION": "an illegal instruction",
    "MISALIGNED_ADDRESS": "misaligned address",
    "INVALID_ADDRESS_SPACE": "operation not supported on global/shared address space",
    "INVALID_PC": "invalid program counter",
    "LAUNCH_FAILED": "unspecified launch failure",
    "TENSOR_MEMORY_LEAK": "tensor memory not completely freed",
    "MPS_CLIENT_TERMINATED": "the MPS client has been terminated",
    "EXTERNAL_DEVICE": "in external entity outside of CUDA",
}
"""Those after which CUDA's documentation says to relaunch the process: the driver's name, and the runtime's text."""
_ANY_STICKY = re.compile(
    f"CUDA_ERROR_({'|'.join(_STICKY)})|cuda.*({'|'.join(_STICKY.values())})", re.IGNORECASE | re.DOTALL
)
_SHORTAGES = {errno.EACCES, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC, errno.EROFS}
_SHORTAGE_TEXTS = re.compile("out.of.memory|can't allocate memory|cannot cache function|can't start new thread", re.I)


def is_sticky(error: Exception) -> bool:
    """Whether every later use of the GPU in this process will fail."""
    return bool(_ANY_STICKY.search(f"{type(error).__name__} {error}"))


def is_the_machines(error: BaseException) -> bool:
    """Whether it is a lack of memory, disk or rights, which says nothing about the code that met it."""
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno in _SHORTAGES):
        return True
    return bool(_SHORTAGE_TEXTS.search(str(error))) or bool(error.__cause__ and is_the_machines(error.__cause__))


def is_oplabs(error: BaseException) -> bool:
    """Whether the checker met a library that is not as it expects. Other errors there may be a compiled kernel's."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_here = bool(frames) and frames[-1].f_code.co_filename.startswith(OWN_FILES[0])
    if is_here and isinstance(error, AttributeError | ImportError | NameError):
        return True
    return bool(error.__cause__ and is_oplabs(error.__cause__))
