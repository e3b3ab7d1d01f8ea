"""Every operator against results of the real Caffe2, which benchmarks/caffe2_agreement recorded."""

import collections
import contextlib
import gzip
import json
import re
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import text_format

from oplab.caffe2 import Caffe2Error, table
from oplab.caffe2.proto.caffe2_pb2 import NetDef, OperatorDef
from oplab.caffe2.python import core, workspace

CALLS = collections.defaultdict(list)
for _call in json.loads(gzip.decompress(Path(__file__).with_name("caffe2-results.json.gz").read_bytes())):
    CALLS[_call["kind"]].append(_call)


def decoded(arrays):
    return {name: np.array(each["items"], each["dtype"]).reshape(each["shape"]) for name, each in arrays.items()}


def fed(call):
    workspace.ResetWorkspace()
    workspace.blobs.update(decoded(call["inputs"]))
    return text_format.Parse(call["op"], OperatorDef())


def assert_same(got, expected):
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, 1e-4, 1e-4, strict=True)
    else:
        np.testing.assert_array_equal(got, expected.astype(object) if got.dtype == object else expected, strict=True)


def assert_gradients(call, net, blobs):
    """`blobs` has, for each input, its gradient, after the indices if that is sparse."""
    for name, output in call["seeded"].items():
        ramp = np.cos(np.arange(np.prod(output["shape"])))
        workspace.FeedBlob(f"{name}_grad", ramp.reshape(output["shape"]).astype(output["dtype"]))
    workspace.RunNetOnce(net)
    for name, expected in decoded(call["gradients"]).items():
        *indices, got = workspace.FetchBlobs(blobs[name])
        if indices:
            values, got = got, np.zeros_like(expected)
            np.add.at(got, indices[0], values)
        assert_same(got, expected)


def with_gradients(call, op):
    seeds = {name: f"{name}_grad" for name in call["seeded"]}
    made, found = core.GradientRegistry.GetBackwardPass([op], seeds)
    return NetDef(op=[op, *made]), {name: at if isinstance(at, tuple) else [at] for name, at in found.items()}


def test_every_operator_was_recorded():
    nets = [NetDef.FromString(bytes.fromhex(c["net"]["net"])) for calls in CALLS.values() for c in calls if "net" in c]
    seen = {*CALLS, *(op.type for net in nets for op in net.op)}
    assert not {kind for kind in table.entries().keys() - seen if not kind.endswith("Gradient")} - {"CopyOnDeviceLike"}


def test_the_manual_lists_every_operator():
    assert set(CALLS) <= set(re.findall(r"\w+", (Path(__file__).parents[2] / "docs/caffe2.md").read_text("utf-8")))


@pytest.mark.parametrize("kind", CALLS)
def test_outputs_and_gradients_are_caffe2s(kind):
    for call in CALLS[kind]:
        op = fed(call)
        shapes, _ = workspace.InferShapesAndTypes([NetDef(op=[op])])
        workspace.RunOperatorOnce(op)
        for name, expected in decoded(call["outputs"]).items():
            assert_same(workspace.FetchBlob(name), expected)
            assert tuple(shapes.get(name, expected.shape)) == expected.shape
        if "gradients" in call:
            assert_gradients(call, *with_gradients(call, fed(call)))
        if "net" in call:
            fed(call)
            assert_gradients(call, bytes.fromhex(call["net"]["net"]), call["net"]["gradients"])


@pytest.mark.parametrize("kind", [kind for kind in CALLS if table.find(kind).inplace])
def test_in_place_a_gradient_is_right_or_refused(kind):
    for call in CALLS[kind]:
        op = fed(call)
        if "gradients" in call:
            op.output[0] = op.input[0]
            call = call | {"seeded": {op.input[0]: call["seeded"]["y0"]}}
            try:
                assert_gradients(call, *with_gradients(call, op))
            except Caffe2Error as error:
                assert "which it overwrites" in str(error) or "only over that shape" in str(error)  # noqa: PT017


@pytest.mark.parametrize("kind", CALLS)
def test_inputs_of_other_shapes_run_or_are_refused_clearly(kind):
    op = fed(call := CALLS[kind][0])
    for name, x in decoded(call["inputs"]).items():
        for changed in (x[None], np.zeros((), x.dtype), np.zeros((0, *x.shape[1:]), x.dtype)):
            workspace.FeedBlob(name, changed)
            with contextlib.suppress(Caffe2Error):
                workspace.RunOperatorOnce(op)
                assert all(isinstance(y, np.ndarray) for y in workspace.FetchBlobs(op.output))
        workspace.FeedBlob(name, x)
