"""A solution's process. It makes guarded calls, and sends back what they returned."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oplab.checker.backends.numpy.backend import NUMPY
from oplab.checker.backends.pytorch.modules import TorchModule, tied
from oplab.checker.backends.results import Returned
from oplab.checker.execute.watch import quietly
from oplab.checker.model.failure import Fault, NotTried
from oplab.errors import DefinitionError
from oplab.grading import messages
from oplab.grading.problems import Problem, run_file
from oplab.nesting import leaves, with_leaves

_REMEMBERED_CALLS = 2


class Server:
    def __init__(self, problem: str, solution: str, seed: int, device: str) -> None:
        """Without a `solution`, it runs the problem's own model."""
        self.problem = Problem(Path(problem), seed, device)
        self.model = self.problem.model
        if solution:
            sys.path.insert(0, str(Path(solution).parent))
            self.model = self.problem.built(run_file(Path(solution), "oplab_solution").ModelNew)
        self.adapter = TorchModule(self.model, device, ()).changed(extra_inputs={})
        self._blocks: dict[str, list[np.ndarray]] = {}

    def tie(self) -> dict[str, Any]:
        """Gives the names of the problem's parameters that the solution takes as further inputs."""
        reference = TorchModule(self.problem.model, self.problem.device, ())
        try:
            adapter, reference = tied(self.adapter, reference, reports_buffers=False)
        except DefinitionError:
            return {"parameters": None}
        # From one seed, a parameter that was only renamed starts as its twin does, and as no other.
        ours, theirs = (dict(each.named_parameters()) for each in (self.model, self.problem.model))
        for name, twin in zip(adapter.extra_inputs, reference.extra_inputs, strict=True):
            alike = [other for other, x in theirs.items() if name in ours and _are_equal(ours[name], x)]
            if adapter.notes and alike and twin not in alike:
                return {"parameters": None}
        self.adapter = adapter
        return {"parameters": list(reference.extra_inputs)}

    def call(self, blocks: list[np.ndarray], views: list[Any], numbers: list[Any], addresses: list[int]) -> Any:
        """Each input comes inside its margins, and any that was written goes back before the outputs.

        Inputs that had the same `addresses` in an earlier call over there have the same here too.
        """
        key, before = repr((addresses, views, [(x.size, x.dtype) for x in blocks])), list(map(NUMPY.digest, blocks))
        for kept, block in zip(self._blocks.get(key, ()), blocks, strict=False):
            kept[...] = block
        blocks = self._blocks.pop(key, blocks)
        self._blocks = dict([*self._blocks.items(), (key, blocks)][-_REMEMBERED_CALLS:])
        arrays = iter(
            np.ndarray(shape, block.dtype, block.view(np.uint8), first * block.itemsize, strides)
            for block, (first, shape, strides) in zip(blocks, views, strict=True)
        )
        given, others = self.problem.inputs, iter(numbers)
        own = [next(arrays) if torch.is_tensor(x) else next(others) if type(x) is int else x for x in leaves(given)]
        self.adapter.returned = self.adapter.returned or Returned(self.adapter.backend)
        with torch.no_grad():
            outputs = [np.asarray(each) for each in leaves(self.adapter(*with_leaves(given, own), *arrays))]
        written = [at for at, block in enumerate(blocks) if NUMPY.digest(block) != before[at]]
        return {"written": written}, [*(blocks[at] for at in written), *outputs]

    def repeat(self, count: int) -> None:
        if (launches := self.adapter.backend.launches) and launches.is_interpreted:
            raise NotTried("it ran in Triton's interpreter")
        with torch.no_grad():
            for _ in range(count):
                self.model(*self.problem.inputs)
        if self.problem.device != "cpu":
            torch.cuda.synchronize()


def _are_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and bool((first == second).all())


def main() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What a solution prints is no reply.
    server = None
    while True:
        try:
            fields, arrays = messages.receive(requests)
        except EOFError:
            os._exit(0)
        reply: dict[str, Any] = {}
        try:
            with quietly():
                if server is None:
                    reply, arrays = (server := Server(**fields)).tie(), []
                elif "repeats" in fields:
                    server.repeat(fields["repeats"])
                else:
                    reply, arrays = server.call(arrays, **fields)
        except NotTried as refusal:
            reply, arrays = {"kind": "refused", "message": str(refusal)}, []
        except Exception as error:
            fault = error if isinstance(error, Fault) else Fault.raised(error)
            details = {name: fault.details.get(name, "") for name in ("traceback", "error_type")}
            reply, arrays = {"kind": fault.kind, "message": fault.message, **details}, []
        messages.send(replies, reply, arrays)


if __name__ == "__main__":
    main()
