"""The executor that a campaign uses unless it is given one."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from oplab.workers.pool import Pool


class LocalWorkers(ThreadPoolExecutor):
    """Each thread only waits for a worker process. The workers share out the cores, and end with the campaign."""

    def __init__(self, count: int | None) -> None:
        import loky  # Its count heeds the limits of a container.

        cores = loky.cpu_count()
        super().__init__(count or cores, "oplab-campaign")
        self.pool = Pool(threads=max(cores // (count or cores), 1))

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        return super().submit(function, *arguments, pool=self.pool, **keywords)

    def close(self) -> None:
        self.shutdown(wait=False, cancel_futures=True)
        self.pool.close()
        self.shutdown()
