"""The base of oplab's dispatch modes."""

from __future__ import annotations

from torch._C._dynamo.eval_frame import _FrameAction, _FrameExecStrategy, set_code_exec_strategy
from torch.utils._python_dispatch import TorchDispatchMode


class Mode(TorchDispatchMode):
    """`torch.compile` stays out of it. PyTorch's own way to say so imports the compiler, which takes two seconds."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        with_its_callees = _FrameExecStrategy(_FrameAction.SKIP, _FrameAction.SKIP)
        set_code_exec_strategy(cls.__torch_dispatch__.__code__, with_its_callees)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False
