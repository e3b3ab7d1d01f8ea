"""The supervisor, which imports the libraries once and forks a worker whenever one is wanted; and the worker's loop.

So a crash costs a fork and not an import. The supervisor runs no user code: it outlives any kernel, and ends the worker
and itself once the caller has gone, however that went.
"""

from __future__ import annotations

import contextlib
import faulthandler
import gc
import importlib
import mmap
import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import threading
import traceback
import warnings
from dataclasses import dataclass
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from typing import Any

from oplab.errors import OplabError
from oplab.workers import c_libraries, libraries, mirrors
from oplab.workers.clock import Clock, Status
from oplab.workers.parcel import Parcel
from oplab.workers.pickling import Shared
from oplab.workers.refusals import NeedsCaller, Unsendable
from oplab.workers.walk import is_users

OUTPUTS = ("stdout", "stderr")
STACK, STATUS = "stack", "status"
"""The files in the folder that both sides use."""


@dataclass(frozen=True)
class Surroundings:
    folder: str
    path: list[str]
    arguments: list[str]
    environment: dict[str, str]


def open_status(folder: Path) -> Status:
    with open(folder / STATUS, "r+b") as file:
        return Status.from_buffer(mmap.mmap(file.fileno(), 0))


def kill_group(process: int) -> None:
    """A worker leads a group, so whatever its kernel started goes with it."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process, signal.SIGKILL) if os.name == "posix" else os.kill(process, signal.SIGTERM)


def supervise(place: str, start_method: str) -> None:
    """Takes turns with the caller: libraries in, an address and a worker's id out, a grace period in, a status out."""
    folder, worker, warm = Path(place), None, set()
    commands, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for descriptor, name in enumerate(OUTPUTS, 1):
        os.dup2(os.open(folder / name, os.O_WRONLY | os.O_APPEND), descriptor)
    warnings.simplefilter("ignore")
    gc.disable()  # Imports leave no garbage, and to look for it takes a fifth of their time.
    context: Any = multiprocessing.get_context(start_method)
    try:
        with Listener(authkey=pickle.load(commands)) as listener, contextlib.suppress(EOFError, OSError):
            while True:
                for name in pickle.load(commands):
                    with contextlib.suppress(Exception):  # The worker meets the same error, and reports it.
                        library = libraries.library(name)
                        if worker and name not in warm:
                            warm.add(name)
                            library.warm_up()
                pickle.dump(listener.address, replies)
                with listener.accept() as connection:
                    (worker := context.Process(target=_serve, args=(connection, folder))).start()
                pickle.dump(worker.pid, replies)
                worker.join(pickle.load(commands))
                _end(worker)
                pickle.dump(worker.exitcode, replies)
    finally:
        if worker and worker.exitcode is None:
            _end(worker)
        shutil.rmtree(folder, ignore_errors=True)


def _end(worker: Any) -> None:
    kill_group(worker.pid)
    worker.kill()
    worker.join()


def _serve(connection: Connection, folder: Path) -> None:
    if sys.platform != "win32":
        import resource

        os.setpgid(0, 0)
        resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    gc.freeze()  # or each collection would walk the supervisor's objects, and so copy their pages
    gc.enable()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    faulthandler.enable(os.open(folder / STACK, os.O_WRONLY | os.O_APPEND), all_threads=False)
    warnings.simplefilter("ignore")
    sys.breakpointhook = _no_debugger
    server = _Server(Clock(open_status(folder)))
    threading.Thread(target=server.clock.discount_compiling, daemon=True).start()
    try:
        while True:
            connection.send(server.answer(*connection.recv()))
    except SystemExit as error:  # A thread that the code started must not keep the process alive.
        os._exit(error.code if isinstance(error.code, int) else int(error.code is not None))
    except (EOFError, OSError, KeyboardInterrupt):
        os._exit(0)


def _no_debugger(*arguments: Any, **keywords: Any) -> None:
    raise NeedsCaller("it calls breakpoint()")


class _Server:
    """A parcel holds a function that makes a state from the clock. A job is a function of that state."""

    def __init__(self, clock: Clock) -> None:
        self.clock, self.shared, self.state = clock, Shared([]), None
        self.loaded: tuple[bytes, Any] | None = None
        self.modules = set(sys.modules)

    def answer(self, opening: tuple[Parcel, Surroundings] | None, job: bytes) -> tuple[bytes, bool]:
        """The job's result or error, and whether this process may be given another parcel."""
        try:
            if opening:
                self._open(*opening)
            function, arguments = self.shared.loads(job)
            reply = self.shared.dumps((function(self.state, *arguments), None))
        except (Exception, KeyboardInterrupt) as error:
            reply = self._error(error)
        except SystemExit:
            raise
        except BaseException as error:  # Such as `pytest.skip`'s, which only the caller's process can act on.
            reason = str(error) if isinstance(error, NeedsCaller) else f"it raises {type(error).__name__}"
            reply = self._error(Unsendable(reason))
        return reply, not self._has_run_users_files()

    def _open(self, parcel: Parcel, surroundings: Surroundings) -> None:
        self.state, self.shared, self.clock.status.slowest = None, Shared([]), 0
        os.chdir(surroundings.folder)
        sys.path[:], sys.argv[:] = surroundings.path, surroundings.arguments
        os.environ.clear()
        os.environ.update(surroundings.environment)
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The caller's JAX has most of the GPU.
        importlib.invalidate_caches()
        try:
            if self.loaded is None or self.loaded[0] != parcel.data:
                self.loaded = None
                mirrors.empty_all()
            make_state, setup, shared = unpacked = self.loaded[1] if self.loaded else parcel.unpack()
            for call in setup:
                call()
        except Unsendable:
            raise
        except Exception as error:
            raise Unsendable(f"loading it there raised {type(error).__name__}: {error}") from error
        self.loaded = (parcel.data, unpacked) if parcel.has_compiled else None
        self.state, self.shared = make_state(self.clock), shared

    def _error(self, error: BaseException) -> bytes:
        text = "".join(traceback.format_exception(error))
        if isinstance(error, Exception) and not isinstance(error, OplabError | Unsendable):
            error.add_note(f"In the worker process:\n{text}")
        try:
            self.shared.loads(reply := self.shared.dumps((None, error)))
        except Exception:
            return self.shared.dumps((None, RuntimeError(text)))
        return reply

    def _has_run_users_files(self) -> bool:
        """Such a module or C library would be out of date after an edit."""
        new = {name: sys.modules[name] for name in sys.modules.keys() - self.modules}
        own = [each for name, each in new.items() if each and is_users(name) and vars(each).get("__file__")]
        self.modules |= {name for name in new if not is_users(name)}
        return (
            mirrors.has_run_files()
            or bool(c_libraries.opened)
            or not all(mirrors.is_mirror(each) or mirrors.is_extension(each) for each in own)
        )
