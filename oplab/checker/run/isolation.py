"""A `Runner` in a worker process, so that a segfault, an abort or a hang is a failure like any other."""

from __future__ import annotations

import contextlib
import ctypes
import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import cloudpickle
import numpy as np

from oplab.checker.arrangement import layout_name, with_strides
from oplab.checker.failure import Failure, Fault
from oplab.checker.run.runner import Runner
from oplab.checker.subject import Subject
from oplab.errors import DefinitionError
from oplab.layout import Layout

_START_SECONDS = 120.0
_PR_SET_PDEATHSIG = 1


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and layout_name(value) != "C":
            layout = Layout.of(value)
            return with_strides, (value.copy(), layout.strides, layout.offset)
        return super().reducer_override(value)


def dumps(value: Any) -> bytes:
    """A pickle for another process of ours. It keeps strides, and functions that were defined in a notebook."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


class IsolatedRunner(Runner):
    """A call is a hang once it has used `timeout` seconds, not counting imports or Numba's compiling."""

    def __init__(self, subject: Subject, timeout: float) -> None:
        super().__init__(subject)
        self.timeout = timeout
        self.slowest = 0.0
        self.has_hung = False
        self._process: subprocess.Popen[bytes] | None = None
        self._reader = ThreadPoolExecutor(1)
        self._guards: list[str] = []
        try:
            self._subject_pickle = dumps(subject)
        except Exception as error:
            raise DefinitionError(
                f"isolate=True cannot send {subject.name} to a worker process ({error}); "
                "create what it uses, such as a C library's handle, inside the function or in an importable module"
            ) from error

    def memory_guards(self) -> list[str]:
        return [*self._guards, "a worker process"]

    def forward(self, *arguments: Any) -> Any:
        return self._request("forward", arguments)

    def backward(self, *arguments: Any) -> Any:
        return self._request("backward", arguments)

    def bare_forward(self, *arguments: Any) -> Any:
        return self._request("bare_forward", arguments)

    def bare_backward(self, *arguments: Any) -> Any:
        return self._request("bare_backward", arguments)

    def close(self) -> None:
        self._stop()
        self._reader.shutdown()

    def _stop(self) -> int:
        process, self._process = self._process, None
        if process is None:
            return 0
        process.kill()
        with contextlib.suppress(BrokenPipeError), process:
            pass  # closes the pipes
        return process.wait()

    def _start(self) -> None:
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path)}
        command = [sys.executable, "-c", f"from {__name__} import serve; serve()"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        try:
            self._exchange(self._subject_pickle, _START_SECONDS)
        except Exception as error:
            raise DefinitionError(f"isolate=True: the worker could not load {self.subject.name}: {error}") from error

    def _request(self, method: str, arguments: tuple[Any, ...]) -> Any:
        if self._process is None:
            self._start()
        # Once one call has hung, shrinking would spend most of its time waiting for more of them.
        patience = min(self.timeout, max(1.0, 20 * self.slowest)) if self.has_hung else self.timeout
        return self._exchange(dumps((method, arguments)), patience)

    def _exchange(self, request: bytes, patience: float) -> Any:
        process = self._process
        assert process is not None
        assert process.stdin is not None
        assert process.stdout is not None
        status, limit = "running", patience
        try:
            pickle.dump(request, process.stdin)
            process.stdin.flush()
            while status in ("running", "compiling", "importing"):
                limit = {"running": patience, "compiling": _START_SECONDS}.get(status, limit)
                started = time.monotonic()
                reply = self._reader.submit(pickle.load, process.stdout)
                status, value, guards = reply.result(limit)
        except TimeoutError:
            self._stop()
            self.has_hung = True
            raise Fault("hang", "did not return, and was stopped") from None
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(5)
            raise Fault("crash", _describe_exit(self._stop())) from None
        if guards:
            self._guards, self.slowest = guards, max(self.slowest, time.monotonic() - started)
        if status == "fault":
            raise Fault(value[0], value[1], **value[2])
        if status == "raised":
            raise value
        return value


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"ended the process with exit status {code}"
    return f"crashed the process with {signal.Signals(-code).name} ({signal.strsignal(-code)})"


def serve() -> None:
    """The worker's main loop. It ends when its input closes, or when its parent dies."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever the kernel prints must stay out of the replies
    np.seterr(all="ignore")
    warnings.simplefilter("ignore")
    runner: Runner | None = None

    def reply(status: str, value: Any = None) -> None:
        replies.write(dumps((status, value, runner.memory_guards() if runner and status == "done" else [])))
        replies.flush()

    _report_imports(reply)
    requests = open(0, "rb", closefd=False)  # noqa: SIM115
    while requests.peek(1):
        try:
            request = pickle.loads(pickle.load(requests))
            with _reporting_compilation(reply):
                if runner is None:
                    runner = Runner(request)
                    reply("ready")
                else:
                    reply("done", getattr(runner, request[0])(*request[1]))
        except Fault as fault:
            details = {**fault.details, "error": _portable_error(fault.details.get("error"))}
            reply("fault", (fault.kind, fault.message, details))
        except Exception as error:
            reply("raised", _portable_error(error))


def portable(failure: Failure) -> Failure:
    return replace(failure, error=_portable_error(failure.error))


def _portable_error(error: BaseException | None) -> BaseException | None:
    try:
        return pickle.loads(dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


def _report_imports(reply: Any) -> None:
    """A framework's first call may import thousands of modules. Each new one starts the clock again."""
    seen, thread = set(), threading.get_ident()

    def notify(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "import" and arguments[0] not in seen and threading.get_ident() == thread:
            seen.add(arguments[0])
            reply("importing")

    sys.addaudithook(notify)


def _reporting_compilation(reply: Any) -> contextlib.AbstractContextManager[Any]:
    events = sys.modules.get("numba.core.event")
    if events is None:
        return contextlib.nullcontext()
    depth = 0

    def notify(_: Any, event: Any) -> None:
        nonlocal depth
        depth += 1 if event.is_start else -1
        reply("compiling" if depth else "running")

    listener = type("Listener", (events.Listener,), {"on_start": notify, "on_end": notify})()
    return events.install_listener("numba:compiler_lock", listener)
