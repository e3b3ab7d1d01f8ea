"""Runs calls on whichever `caffe2` is importable. As a script it is the real Caffe2's side, so it suits Python 3.9."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import core, workspace
from google.protobuf import text_format

Json = dict[str, Any]


def encoded(array: np.ndarray) -> Json:
    items = [item.decode() for item in array.ravel()] if array.dtype.hasobject else array.ravel().tolist()
    if array.dtype == np.float32:
        items = [float(str(item)) for item in array.ravel()]  # As few digits as tell it apart.
    return {"dtype": "S" if array.dtype.hasobject else array.dtype.name, "shape": array.shape, "items": items}


def decoded(array: Json) -> np.ndarray:
    return np.array(array["items"], array["dtype"]).reshape(array["shape"])


def _fed(blobs: Json) -> None:
    workspace.ResetWorkspace()
    for name, array in blobs.items():
        workspace.FeedBlob(name, decoded(array))


def forward(call: Json) -> Json:
    op = text_format.Parse(call["op"], caffe2_pb2.OperatorDef())
    _fed(call["inputs"])
    workspace.RunOperatorOnce(op)
    return {name: encoded(workspace.FetchBlob(name)) for name in op.output}


def gradient_net(call: Json) -> Json:
    """A net that runs the call and its gradient operators, and the blobs that then hold each input's gradient."""
    op = text_format.Parse(call["op"], caffe2_pb2.OperatorDef())
    made, found = core.GradientRegistry.GetBackwardPass([op], {name: f"{name}_grad" for name in call["seeded"]})
    names = {name: found[name] for name in op.input if found.get(name)}
    return {
        "net": caffe2_pb2.NetDef(name="net", op=[op, *made]).SerializeToString().hex(),
        "gradients": {name: list(map(str, at)) if isinstance(at, tuple) else [str(at)] for name, at in names.items()},
    }


def backward(call: Json, net: Json) -> Json:
    _fed(call["inputs"])
    for name, output in call["seeded"].items():
        ramp = np.cos(np.arange(np.prod(output["shape"]))).reshape(output["shape"])
        workspace.FeedBlob(f"{name}_grad", ramp.astype(output["dtype"]))
    workspace.RunNetOnce(caffe2_pb2.NetDef.FromString(bytes.fromhex(net["net"])))
    gradients = {}
    for name, blobs in net["gradients"].items():
        *indices, gradient = map(workspace.FetchBlob, blobs)
        if indices:
            values, gradient = gradient, np.zeros(call["inputs"][name]["shape"], gradient.dtype)
            np.add.at(gradient, indices[0], values)
        gradients[name] = encoded(gradient)
    return gradients


def attempt(function: Any, *arguments: Any) -> Json:
    try:
        return function(*arguments)
    except Exception as error:
        return {"error": " ".join(str(error).split())[:300]}


def _answer(call: Json) -> Json:
    answer = {"outputs": attempt(forward, call)}
    if call["seeded"] and "error" not in (net := attempt(gradient_net, call)):
        answer.update(net=net, gradients=attempt(backward, call, net))
    if call.get("net"):
        answer["through_our_net"] = attempt(backward, call, call["net"])
    return answer


if __name__ == "__main__":
    with open(sys.argv[1]) as calls:
        lines = calls.readlines()
    for line in lines:
        if not os.fork():  # Caffe2 may crash.
            with open(sys.argv[2], "a") as answers:
                print(json.dumps(_answer(json.loads(line))), file=answers)
            os._exit(0)
        if os.wait()[1]:
            with open(sys.argv[2], "a") as answers:
                print(json.dumps({"outputs": {"error": "the process died"}}), file=answers)
