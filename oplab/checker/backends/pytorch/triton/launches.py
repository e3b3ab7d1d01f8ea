"""Takes over Triton's launches for one call: it chooses an autotuner's configuration, and interprets on the CPU."""

from __future__ import annotations

import contextlib
import copy
import threading
from collections.abc import Iterator
from typing import Any

import torch
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources, PTXASError
from triton.runtime.interpreter import InterpretedFunction
from triton.runtime.jit import JITFunction

from oplab.checker.backends.protocol import Launches
from oplab.checker.backends.pytorch.calls import Call
from oplab.checker.backends.pytorch.triton.interpreter import Interpreter, replaced
from oplab.nesting import leaves

_LOCK = threading.RLock()
"""Triton's classes are changed for the whole process."""
_COMPILED, _TUNED = JITFunction.run, Autotuner.run


@contextlib.contextmanager
def watched(launches: Launches, call: Call) -> Iterator[None]:
    interpreter, launches.chosen = Interpreter(launches, call), ""

    def run(kernel: Any, *arguments: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
        given = [getattr(each, "base", each) for each in leaves([*arguments, *keywords.values()])]
        is_on_cpu = {each.device.type for each in given if torch.is_tensor(each)} == {"cpu"}
        if isinstance(kernel, JITFunction) and not is_on_cpu:
            call.note_stream()
            return _COMPILED(kernel, *arguments, grid=grid, warmup=warmup, **keywords)
        return None if warmup else interpreter.launch(kernel, grid, arguments, keywords)

    def tune(tuner: Any, *arguments: Any, **keywords: Any) -> Any:
        return _in_one_configuration(tuner, launches, arguments, keywords)

    with _LOCK, replaced(JITFunction, run=run), replaced(InterpretedFunction, run=run), replaced(Autotuner, run=tune):
        yield


def _in_one_configuration(tuner: Any, launches: Launches, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Of those that the tuner might pick. Like the tuner, it passes over one that the GPU has no room for."""
    own = copy.copy(tuner)
    own.nargs = dict(zip(own.arg_names, arguments, strict=False))
    configurations = list(own.prune_configs(keywords)) if len(own.configs) > 1 else own.configs
    launches.configurations = max(launches.configurations, count := len(configurations))
    for turn in range(count):
        chosen = configurations[(launches.configuration + turn) % count]
        # The tuner's own code runs, with its hooks. Given one configuration twice, it times the kernel.
        own.configs, own.cache, own.cache_results = [chosen] * (2 if launches.tunes and count > 1 else 1), {}, False
        own.prune_configs, own.do_bench = (lambda _: own.configs), _Once()
        tuner.best_config = chosen
        if count > 1:
            settings = {**chosen.kwargs, "num_warps": chosen.num_warps, "num_stages": chosen.num_stages}
            launches.chosen = ", ".join(f"{name}={value}" for name, value in settings.items())
        try:
            return _TUNED(own, *arguments, **keywords)
        except (OutOfResources, CompileTimeAssertionFailure, PTXASError):
            if turn == count - 1:
                raise
    return None


class _Once:
    """In place of a timing, which runs the kernel many times: one run shows as well what that leaves behind."""

    has_run = False

    def __call__(self, launch: Any, quantiles: Any) -> list[float]:
        if not self.has_run:
            self.has_run = True
            launch()
        return [0.0] * len(quantiles)
