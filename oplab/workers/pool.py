"""Keeps workers between jobs, and ends them all with the process that started them."""

from __future__ import annotations

import atexit
import os
import threading
import weakref

from oplab.workers.parcel import Parcel
from oplab.workers.process import Stopped, Worker

_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


class Pool:
    def __init__(
        self, threads: int | None = None, most_idle: int | None = None, idle_seconds: float | None = None
    ) -> None:
        """Each worker's libraries get `threads` threads. Without `idle_seconds`, an idle worker waits for good."""
        self.threads, self.most_idle, self.idle_seconds = threads, most_idle, idle_seconds
        self._lock = threading.Lock()
        self._idle: dict[Worker, object] = {}
        self._busy: set[Worker] = set()
        self._is_closed = False
        _pools.add(self)

    def take(self) -> Worker:
        with self._lock:
            worker = self._idle.popitem()[0] if self._idle else Worker(self.threads)
            self._busy.add(worker)
        return worker

    def give_back(self, worker: Worker) -> None:
        with self._lock:
            self._busy.discard(worker)
            self._idle[worker] = turn = object()
            is_spare = self._is_closed or len(self._idle) > (self.most_idle or len(self._idle))
        if is_spare:
            self._retire(worker, turn)
        elif self.idle_seconds:
            timer = threading.Timer(self.idle_seconds, self._retire, (worker, turn))
            timer.daemon = True
            timer.start()

    def _retire(self, worker: Worker, turn: object) -> None:
        with self._lock:
            if self._idle.get(worker) is not turn:  # It has worked since.
                return
            del self._idle[worker]
        worker.close()

    def close(self) -> None:
        """A busy worker is killed, and closed when it is given back."""
        self._is_closed = True
        for worker in list(self._busy):
            worker.kill()
        for worker, turn in list(self._idle.items()):
            self._retire(worker, turn)

    def _disown(self) -> None:
        for worker in [*self._idle, *self._busy]:
            worker.disown()
        self._lock, self._idle, self._busy = threading.Lock(), {}, set()


CHECKS = Pool(most_idle=1)
"""The one long-lived worker. Checks on several threads at once each get their own."""
BATCHES = Pool(threads=1, idle_seconds=5)
"""For the threads and processes of an executor that is not ours. They fill the cores between them."""


def run_in_worker(parcel: Parcel, job: bytes, pool: Pool | None = None) -> bytes | Stopped:
    """What an executor runs. The kernel gets a process of ours there too, so it cannot kill or block the executor's."""
    pool = pool or BATCHES
    worker = pool.take()
    try:
        worker.send(parcel, job)
        return worker.receive()
    except Stopped as stopped:
        return stopped
    finally:
        pool.give_back(worker)


@atexit.register
def _close_all() -> None:
    for pool in list(_pools):
        pool.close()


def _after_fork() -> None:
    for pool in list(_pools):
        pool._disown()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
