"""A worker, as its caller sees it: send a job, pass on what it prints, and stop it when its time is up."""

from __future__ import annotations

import codecs
import contextlib
import ctypes
import json
import os
import pickle
import re
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import IO, Any

from oplab.workers import serve
from oplab.workers.clock import Status, is_compiling
from oplab.workers.parcel import Parcel
from oplab.workers.refusals import Unsendable
from oplab.workers.serve import Surroundings

START_METHOD = "fork" if sys.platform == "linux" else "spawn"
"""Elsewhere system libraries do not survive a fork."""
THREAD_VARIABLES = tuple(f"{library}_NUM_THREADS" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"))
_READ_ON_IMPORT = re.compile(r"(NUMBA|TRITON|CUDA|OMP|MKL|OPENBLAS|JAX|XLA|TORCH|PYTORCH|LD|DYLD)_")
_PROGRAM = f"""
import json, sys
sys.path[:] = json.loads(sys.argv.pop())
from {serve.__name__} import supervise
supervise(*sys.argv[1:])
"""
_TICK_SECONDS = 0.05
_GRACE_SECONDS = 2.0
"""For a worker that is ending, or has been interrupted, to do so in good order."""
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with what the job had by then as its one argument."""


@dataclass
class Stopped(Exception):
    """The worker crashed, or hung and was killed."""

    kind: str
    message: str
    stage: int
    example: int
    limit: float
    """These three are as its `Status` had them."""
    stack: list[tuple[str, int, str, None]]

    def __reduce__(self) -> tuple[Any, ...]:
        return Stopped, tuple(vars(self).values())

    def __str__(self) -> str:
        return self.message


class Worker:
    def __init__(self, threads: int | None) -> None:
        """`threads` limits those of the numerical libraries."""
        self.threads = threads
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._connection: Connection | None = None
        self._token: str | None = None
        self._outputs: list[tuple[str, IO[bytes], codecs.IncrementalDecoder]] = []
        self._settings: dict[str, str] = {}
        self._is_busy, self._is_receiving, self._is_reusable = False, False, True

    def send(self, parcel: Parcel, job: bytes) -> None:
        opening = None
        if self._is_busy or (self._connection and self._connection.poll()):  # It may have been killed while idle.
            self.stop()
        if self._token != parcel.token:
            environment = self._environment()
            if self._supervisor and (self._supervisor.poll() is not None or _settings(environment) != self._settings):
                self.close()
            if not self._is_reusable:
                self.stop()
            try:
                opening = parcel, Surroundings(os.getcwd(), sys.path, sys.argv, environment)
            except FileNotFoundError:
                raise Unsendable("the working folder has been deleted") from None
        try:
            if self._connection is None:
                self._start(parcel.libraries)
            assert self._connection
            self._token, self._is_busy, self.status.stage = parcel.token, True, 0
            with contextlib.suppress(ConnectionError):  # `receive` says how it ended.
                self._connection.send((opening, job))
        except BaseException:
            self.close()
            raise

    def receive(self, on_wait: Callable[[Status], None] | None = None) -> bytes:
        """After Ctrl-C it raises `Interrupted`, with the worker's reply if one comes soon."""
        try:
            return self._wait(on_wait)
        except KeyboardInterrupt:
            reply = None
            with contextlib.suppress(OSError, EOFError):
                if self._connection and not self._is_receiving:
                    os.kill(self._id, signal.SIGINT)
                    reply = self._connection.recv()[0] if self._connection.poll(_GRACE_SECONDS) else None
            self.stop()
            raise Interrupted(reply) from None

    def _wait(self, on_wait: Callable[[Status], None] | None) -> bytes:
        connection, self._is_receiving = self._connection, False
        assert connection
        try:
            while not connection.poll(_TICK_SECONDS):
                self._pass_on_output()
                if on_wait:
                    on_wait(self.status)
                if 0 < self.status.deadline < time.monotonic():
                    raise self._stopped(has_hung=True)
            self._is_receiving = True
            reply, self._is_reusable = connection.recv()
        except (EOFError, OSError):
            raise self._stopped(has_hung=False) from None
        self._is_busy = False
        self._pass_on_output()
        if self.status.is_spoiled:
            self.stop()
        return reply

    def _stopped(self, has_hung: bool) -> Stopped:
        stage, example, limit = self.status.stage, self.status.example, self.status.limit
        if has_hung:
            with contextlib.suppress(OSError):
                os.kill(self._id, signal.SIGABRT)  # It writes its stack first.
        code = self.stop(_GRACE_SECONDS)
        text = (self._folder / serve.STACK).read_text(errors="replace") if self._supervisor else ""
        stack = [(file, int(line), name, None) for file, line, name in reversed(_FRAME.findall(text))]
        if has_hung and is_compiling(file for file, *_ in stack):
            stage, message = 0, "was still importing or compiling when it was stopped"
        elif has_hung:
            message = f"did not return within {limit:.3g} s"
        elif code is None or code >= 0:
            message = "ended the process" + ("" if code is None else f" with exit status {code}")
        else:
            name = signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"
            message = f"crashed the process with {name} ({signal.strsignal(-code)})"
        return Stopped("hang" if has_hung else "crash", message, stage, example, limit, stack)

    # The processes

    def _environment(self) -> dict[str, str]:
        environment = dict(os.environ)
        for name in THREAD_VARIABLES if self.threads else ():
            own = environment.get(name, "")
            environment[name] = str(min(self.threads or 1, int(own)) if own.isdecimal() else self.threads)
        return environment

    def _start(self, libraries: tuple[str, ...]) -> None:
        try:
            if self._supervisor is None:
                self._start_supervisor()
            (self._folder / serve.STACK).write_bytes(b"")
            self.status.deadline, self.status.is_spoiled = 0, False
            self._connection = Client(self._ask(libraries), authkey=self._key)
            self._id, self._is_reusable = self._ask(), True
        except (OSError, EOFError) as error:
            self._pass_on_output()
            raise Unsendable(f"no worker process could be started ({type(error).__name__}: {error})") from error

    def _start_supervisor(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="oplab-"))
        (self._folder / serve.STATUS).write_bytes(bytes(ctypes.sizeof(Status)))
        self.status, self._key = serve.open_status(self._folder), secrets.token_bytes(32)
        for name in serve.OUTPUTS:
            file = open(self._folder / name, "a+b", buffering=0)  # noqa: SIM115
            self._outputs.append((name, file, codecs.getincrementaldecoder("utf-8")("replace")))
        environment = self._environment()
        self._settings = _settings(environment)
        path = json.dumps([os.path.abspath(entry) for entry in sys.path])
        self._supervisor = subprocess.Popen(
            [sys.executable, "-u", "-c", _PROGRAM, str(self._folder), START_METHOD, path],  # -u covers C's printf too
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=environment | {"PYTHONIOENCODING": "utf-8:backslashreplace"},
            start_new_session=True,  # Ctrl-C is the caller's to pass on.
        )
        assert self._supervisor.stdin
        pickle.dump(self._key, self._supervisor.stdin)

    def _ask(self, *command: Any) -> Any:
        assert self._supervisor
        assert self._supervisor.stdin
        assert self._supervisor.stdout
        for each in command:
            pickle.dump(each, self._supervisor.stdin)
        return pickle.load(self._supervisor.stdout)

    def _pass_on_output(self) -> None:
        """Through `sys.stdout`, where a notebook or pytest is listening."""
        for name, file, decoder in self._outputs:
            if text := decoder.decode(file.read()):
                getattr(sys, name).write(text)
                if not self._is_busy:
                    file.truncate(file.seek(0))

    def stop(self, grace: float = 0) -> int | None:
        """Ends the worker, and gives its exit status. The supervisor stays, for the next one."""
        connection, self._connection, self._token, self._is_busy = self._connection, None, None, False
        if connection is None:
            return None
        try:
            code = self._ask(grace)
            self._pass_on_output()
        except BaseException as error:
            serve.kill_group(self._id)
            self.close()
            if not isinstance(error, OSError | EOFError):
                raise
            return None
        finally:
            connection.close()
        return code

    def abandon(self) -> None:
        """Stops any job whose result is no longer wanted."""
        if self._is_busy:
            self.stop()

    def kill(self) -> None:
        """From any thread. The one that is waiting for the worker then sees a crash."""
        if self._connection:
            serve.kill_group(self._id)

    def close(self) -> None:
        supervisor = self._supervisor
        self.disown()
        if supervisor:
            try:
                supervisor.wait(_GRACE_SECONDS)
            except subprocess.TimeoutExpired:  # It is still importing, and has no worker.
                supervisor.kill()
                supervisor.wait()
            shutil.rmtree(self._folder, ignore_errors=True)

    def disown(self) -> None:
        """Closes this process's ends. Once no process has them, the supervisor ends."""
        pipes = (self._supervisor.stdin, self._supervisor.stdout) if self._supervisor else ()
        for each in filter(None, (self._connection, *pipes, *(file for _, file, _ in self._outputs))):
            each.close()
        self._supervisor, self._connection, self._token, self._is_busy, self._outputs = None, None, None, False, []


def _settings(environment: dict[str, str]) -> dict[str, str]:
    """The variables that take a new process to change."""
    return {name: value for name, value in environment.items() if _READ_ON_IMPORT.match(name)}
