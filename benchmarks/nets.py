"""The workloads that oplab's facade and the real Caffe2 both run. speed.py imports this, and runs it as a script.

As a script it prints each workload's best time as JSON, for whichever `caffe2` the interpreter has.
"""

from __future__ import annotations

import json
import sys
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

ROWS, WIDTH, SEGMENT, STEPS, CHAIN = 1 << 17, 64, 32, 128, 1000
ROUND_TRIP, TINY_NET = "feed, run, fetch", "net of 1,000 operators"

rng = np.random.RandomState(0)  # Its stream is the same in every NumPy.
X = rng.rand(ROWS, WIDTH).astype("float32")
TINY = np.ones(4, "float32")
LENGTHS = np.full(ROWS // SEGMENT, SEGMENT, "int32")

KERNELS: dict[str, tuple[list[np.ndarray], int, dict[str, Any]]] = {
    "Dropout": ([X], 2, {"ratio": 0.5, "is_test": False}),
    "AddPadding": ([X, LENGTHS], 2, {"padding_width": 1}),
    "RemovePadding": ([X, LENGTHS], 2, {"padding_width": 1}),
    "GatherPadding": ([X, LENGTHS], 2, {"padding_width": 8}),
    "ReversePackedSegs": ([X.reshape(STEPS, -1, WIDTH), rng.randint(1, STEPS + 1, ROWS // STEPS)], 1, {}),
    "RemoveDataBlocks": ([X, rng.randint(0, ROWS, ROWS // 8)], 1, {}),
    "FindDuplicateElements": ([rng.randint(0, 1 << 19, 1 << 20)], 1, {}),
    "Concat": ([half.copy() for half in np.hsplit(X, 2)], 2, {"axis": 1}),
    "Softmax": ([X], 1, {}),
}
"""By operator: its inputs, the number of its outputs, and its arguments."""


def prepare(name: str) -> Callable[[], object]:
    """Sets the workspace up for a workload, and gives the call to time. A kernel's results are `out0` and so on."""
    from caffe2.python import core, workspace

    workspace.ResetWorkspace()
    if name == ROUND_TRIP:
        relu = core.CreateOperator("Relu", ["in"], ["out"])
        return lambda: (workspace.FeedBlob("in", TINY), workspace.RunOperatorOnce(relu), workspace.FetchBlob("out"))
    net = core.Net("timed")
    if name == TINY_NET:
        workspace.FeedBlob("link0", TINY)
        for link in range(CHAIN):
            net.Relu([f"link{link}"], [f"link{link + 1}"])
    else:
        arrays, outputs, arguments = KERNELS[name]
        blobs = [f"in{position}" for position in range(len(arrays))]
        for blob, array in zip(blobs, arrays):  # noqa: B905  (Caffe2's last wheels include ones for Python 3.9)
            workspace.FeedBlob(blob, array)
        getattr(net, name)(blobs, [f"out{position}" for position in range(outputs)], **arguments)
    workspace.CreateNet(net)
    return lambda: workspace.RunNet(net)


def best_time(call: Callable[[], object]) -> float:
    call()
    number = max(1, int(0.02 / timeit.timeit(call, number=1)))
    return min(timeit.repeat(call, number=number, repeat=7)) / number


if __name__ == "__main__":
    print(json.dumps({name: best_time(prepare(name)) for name in sys.argv[1:]}))
