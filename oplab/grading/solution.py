"""A solution as a function of NumPy arrays. All that its process can do is to give results, or to fail."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oplab.checker.backends.errors import is_sticky
from oplab.checker.model.example import arrays_in
from oplab.checker.model.failure import Fault, NotTried
from oplab.grading import messages
from oplab.layout import block_of
from oplab.nesting import leaves
from oplab.workers.serve import kill_group

LOADING_SECONDS = 900.0
"""Importing a solution, and its first call, may compile C++."""
_MOST_STARTS = 2
_KINDS = ("raised", "bounds", "reused", "unwritten")


class Solution:
    __name__ = "ModelNew"

    def __init__(self, start: Mapping[str, Any], timeout: float, most_bytes: int) -> None:
        """`start` are the arguments of `Server`. A reply may have `most_bytes`, besides the inputs."""
        self._start, self.timeout, self.most_bytes = dict(start), timeout, most_bytes
        self._process: subprocess.Popen[bytes] | None = None
        self._starts = self._calls = 0
        self.parameters: Any = None

    def load(self) -> None:
        if self._process:
            return
        if self._starts == _MOST_STARTS:
            raise NotTried("its process has ended too often", is_about_build=False)
        self._starts, self._calls = self._starts + 1, 0
        command, pipe = [sys.executable, "-m", "oplab.grading.serve"], subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True)
        self.parameters = self._ask(self._start, (), LOADING_SECONDS)[0].get("parameters")

    def __call__(self, *inputs: Any) -> Any:
        self.load()
        arrays = arrays_in(inputs)
        placed = [block_of(each) for each in arrays]
        blocks = [block for block, _ in placed]
        fields = {
            "views": [[first, x.shape, x.strides] for x, (_, first) in zip(arrays, placed, strict=True)],
            "numbers": [each for each in leaves(inputs) if type(each) is int],
            "addresses": [each.ctypes.data for each in blocks],
        }
        seconds, self._calls = self.timeout if self._calls else max(self.timeout, LOADING_SECONDS), self._calls + 1
        reply, outputs = self._ask(fields, blocks, seconds)
        try:
            for at in reply["written"]:
                blocks[at][...] = outputs.pop(0)
        except (LookupError, TypeError, ValueError):
            raise self._ended("sent a reply that makes no sense") from None
        if not outputs:
            raise Fault("shape", "returned no tensor")
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def repeat(self, count: int) -> None:
        """Calls it on the problem's own inputs, and waits for the device."""
        self.load()
        self._ask({"repeats": count}, (), LOADING_SECONDS)

    def _ask(self, fields: dict[str, Any], arrays: Sequence[np.ndarray], seconds: float) -> tuple[Any, list[Any]]:
        process, is_late = self._process, threading.Event()
        assert process and process.stdin and process.stdout  # noqa: PT018

        def stop(group: int = process.pid) -> None:
            is_late.set()
            kill_group(group)

        timer = threading.Timer(seconds, stop)
        timer.start()
        try:
            messages.send(process.stdin, fields, arrays)
            reply, results = messages.receive(process.stdout, self.most_bytes + 2 * sum(x.nbytes for x in arrays))
        except (EOFError, OSError):
            if is_late.is_set():
                raise self._ended(f"did not return within {seconds:g} s", "hang") from None
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(1)
            raise self._ended(f"ended its process, with status {process.returncode}") from None
        except ValueError as error:
            raise self._ended(f"sent a reply that cannot be read ({error})") from None
        finally:
            timer.cancel()
        if "kind" not in reply:
            return reply, results
        message = str(reply.get("message"))
        if is_sticky(Exception(message)):
            raise self._ended(message)
        if reply["kind"] == "refused":
            raise NotTried(message)
        details = {name: str(reply.get(name, "")) for name in ("traceback", "error_type")}
        raise Fault(reply["kind"] if reply["kind"] in _KINDS else "raised", message, **details)

    def _ended(self, message: str, kind: str = "crash") -> Fault:
        self.close()
        return Fault(kind, message)

    def close(self) -> None:
        if process := self._process:
            self._process = None
            kill_group(process.pid)
            with contextlib.suppress(OSError), process:
                process.kill()
