"""Building nets, running them, and naming their gradients."""

import os
import subprocess
import sys

import numpy as np
import pytest

from oplab.caffe2 import Caffe2Error, UnsupportedError
from oplab.caffe2.messages import describe
from oplab.caffe2.proto import caffe2_pb2
from oplab.caffe2.python import core, workspace
from oplab.caffe2.table import row
from oplab.caffe2.workspaces import Workspace

X = np.float32([[-1, 2], [3, -4]])


def op(text, **arguments):
    kind, inputs, outputs = text.split()
    return core.CreateOperator(kind, inputs.split(","), outputs.split(","), **arguments)


def backward(forward, ys):
    operators, gradients = core.GradientRegistry.GetBackwardPass(forward, ys)
    return list(map(describe, operators)), gradients


def test_install_is_asked_for_and_gives_the_same_modules():
    code = """
import sys, hypothesis, pytest, oplab.caffe2
from oplab.caffe2.python import core as own
assert "caffe2" not in sys.modules
oplab.caffe2.install()
oplab.caffe2.install()
import caffe2.python.serialized_test.serialized_test_util
import caffe2.python.core, caffe2.proto.caffe2_pb2
from caffe2.python import core, nomnigraph
assert core is own is caffe2.python.core and caffe2.proto.caffe2_pb2.CUDA == 1
assert hypothesis.settings().max_examples == 1000
for line in ["from caffe2.python import brew", "import caffe2.python.brew", "import caffe2.contrib", "core.Plan"]:
    with pytest.raises((ImportError, AttributeError), match="not supported by oplab"):
        exec(line)
"""
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"CAFFE2_HYPOTHESIS_PROFILE": "debug"}, check=True)


def test_the_messages_are_caffe2s_on_the_wire_and_live_beside_onnx():
    written_by_caffe2 = bytes.fromhex(
        "0a01781201791a002203456c752a0c0a05616c706861150000003f3204080010003a054355444e4e"
    )
    made = op("Elu x y", alpha=0.5, engine="CUDNN", device_option=core.DeviceOption(caffe2_pb2.CPU))
    assert made.SerializeToString() == written_by_caffe2
    assert pytest.importorskip("onnx").TensorProto is not caffe2_pb2.TensorProto


def test_scopes_and_generated_names():
    net = core.Net("scoped")
    with core.NameScope("a"), core.DeviceScope(core.DeviceOption(caffe2_pb2.CPU, node_name="n")):
        y = net.Relu("x", "y")
        with core.NameScope("b"), core.DeviceScope(core.DeviceOption(caffe2_pb2.CPU, 1)):
            y.Concat(["z"], ["w", "sizes"])
    assert list(map(describe, net.Proto().op)) == ["Relu(a/x) -> a/y", "Concat(a/y, a/b/z) -> a/b/w, a/b/sizes"]
    assert net.Proto().op[1].device_option == core.DeviceOption(caffe2_pb2.CPU, 1, node_name="n")
    assert net.external_inputs == ["a/x", "a/b/z"]
    assert [y.Relu(), y.Relu()] == [f"{net}/Relu", f"{net}/Relu_2"]
    assert core.Net(net.Name()).Name() != net.Name()
    with pytest.raises(AttributeError, match="not supported"):
        net.NoSuchOperator()


def test_a_created_net_is_traced_once_for_each_type():
    traced = []
    row("Counted", inplace=[0])(lambda x: traced.append(x.shape) or x + 1)
    net = core.Net("counted")
    net.Counted("x", "x")
    workspace.FeedBlob("x", X)
    workspace.CreateNet(net)
    workspace.RunNet(net, 3)
    assert workspace.blobs["x"].tolist() == (X + 3).tolist()
    workspace.blobs["x"] = X[0]
    workspace.RunNet(net.Name(), 2)
    assert traced == [(2, 2), (2,)]
    assert len(workspace.BenchmarkNet(net, 0, 1, True)) == 2
    with pytest.raises(Caffe2Error, match="overwrite"):
        workspace.CreateNet(net)


def test_a_net_follows_sizes_and_shapes_that_come_from_data():
    net = core.Net("dynamic")
    net.RemoveDataBlocks(["x", "drop"], "kept").Concat(["kept"], ["twice", "sizes"], axis=0)
    net.Reshape(["twice", net.Copy("shape")], ["y", "old"])
    workspace.FeedBlob("x", np.float32([1, 2, 3]))
    for drop, shape, expected in [
        ([0], [2, -1], [[2, 3], [2, 3]]),
        ([0, 0], [-1], [2, 3, 2, 3]),
        ([0, 1], [-1], [3, 3]),
    ]:
        workspace.blobs.update(drop=np.int32(drop), shape=np.int32(shape))
        workspace.RunNetOnce(net)
        assert workspace.FetchBlob("y").tolist() == expected
    shapes, types = workspace.InferShapesAndTypes(
        [net], {"x": [3], "drop": [1]}, blob_types={"drop": core.DataType.INT32}
    )
    assert shapes.keys() == types.keys() == {"x", "drop"}


def test_a_shape_input_is_read_in_every_run():
    workspace.FeedBlob("x", X)
    for shape in ([1, 4], [4, 1]):
        workspace.FeedBlob("shape", np.int32(shape))
        workspace.RunOperatorOnce(op("Reshape x,shape y,old"))
        assert list(workspace.FetchBlob("y").shape) == shape


def test_inference_needs_no_data():
    net = core.Net("inferred")
    net.FC(["x", "w", "b"], "y").Shape([], "shape")
    shapes, types = workspace.InferShapesAndTypes([net], {"x": [5, 2, 3], "w": [4, 6], "b": [4]})
    assert (shapes["y"], types["y"], types["shape"]) == ([5, 4], core.DataType.FLOAT, core.DataType.INT64)


def test_a_seed_repeats_a_run_and_each_run_of_a_net_draws_anew():
    def masks(**seed):
        own = Workspace()
        own.create_blob("x").feed(np.ones(64, "float32"))
        net = own.create_net(caffe2_pb2.NetDef(name="n", op=[op("Dropout x y,mask", is_test=0, **seed)]))
        drawn = [net.run() or own.blobs["mask"].fetch().tolist() for _ in range(2)]
        assert list(own.blobs) == ["mask", "x", "y"]
        return drawn

    first, second = masks(random_seed=7)
    assert first != second
    assert masks(random_seed=7) == [first, second]
    assert masks() != masks()


def test_a_refusal_changes_no_blob():
    workspace.blobs.update(x=X, i=np.int32([5]), note="text")
    with pytest.raises(Caffe2Error, match="indices"):
        workspace.RunNetOnce(caffe2_pb2.NetDef(op=[op("Relu x x"), op("Gather x,i y")]))
    with pytest.raises(Caffe2Error, match="feed a NumPy array"):
        workspace.FeedBlob("x", [1, 2])
    with pytest.raises(UnsupportedError, match="HIP is not available"):
        workspace.RunOperatorOnce(op("Relu x x", device_option=core.DeviceOption(caffe2_pb2.HIP)))
    assert workspace.Blobs() == ["i", "note", "x"]
    assert (workspace.FetchBlob("x").tolist(), workspace.FetchBlob("note")) == (X.tolist(), b"text")


def test_several_contributions_are_summed_under_caffe2s_names():
    operators, gradients = backward([op("Relu X A"), op("DotProduct X,X B")], {"A": "dA", "B": None})
    assert operators == [
        "ConstantFill(B) -> B_autogen_grad",
        "DotProductGradient(X, X, B_autogen_grad) -> X_grad, _X_grad_autosplit_0",
        "ReluGradient(A, dA) -> _X_grad_autosplit_1",
        "Sum(X_grad, _X_grad_autosplit_0, _X_grad_autosplit_1) -> X_grad",
    ]
    assert gradients == {"A": "dA", "B": "B_autogen_grad", "X": "X_grad"}


def test_sparse_gradients():
    assert backward([op("Gather X,I Y")], {"Y": "dY"}) == ([], {"Y": "dY", "X": core.GradientSlice("I", "dY")})
    operators, gradients = backward([op("Gather X,I Y"), op("Gather X,J Z")], {"Y": "dY", "Z": "dZ"})
    assert operators[0] == "Concat(J, I) -> X_grad_indices_concat, X_grad_indices_concat_split"
    assert gradients["X"] == ("X_grad_indices_concat", "X_grad_values_concat")


def test_two_lookups_in_one_table_keep_their_slices_apart():
    operators, _ = backward([op("SparseLengthsSum X,I,N Y"), op("SparseLengthsMean X,J,N Z")], {"Y": "dY", "Z": "dZ"})
    assert operators[-1].startswith("Concat(X_grad_values, _X_grad_values_autosplit_0)")
    assert [each.split()[-1] for each in operators[:2]] == ["X_grad_values", "_X_grad_values_autosplit_0"]


def test_an_operator_that_reads_elements_sees_those_written_before_it():
    net = caffe2_pb2.NetDef(op=[op("Log x y"), op("NanCheck y z")])
    workspace.FeedBlob("x", abs(X))
    workspace.RunNetOnce(net)
    workspace.FeedBlob("x", X)
    with pytest.raises(Caffe2Error, match=r"^NanCheck.* nan at \[0, 0\]"):
        workspace.RunNetOnce(net)


def test_the_sequence_operators_have_caffe2s_wiring():
    forward = [op("AddPadding x,n,a,b y,m", padding_width=2), op("Dropout y y,mask", is_test=0, engine="CUDNN")]
    operators, _ = core.GradientRegistry.GetBackwardPass(forward, {"y": "y_grad"})
    assert list(map(describe, operators)) == [
        "DropoutGrad(y_grad, mask) -> y_grad",
        "RemovePadding(y_grad, m) -> x_grad",
        "GatherPadding(y_grad, m) -> a_grad, b_grad",
    ]
    assert (operators[0].engine, operators[1].arg, operators[1].is_gradient_op) == ("CUDNN", forward[0].arg, True)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (["Gather X,I A", "Relu X B", "Sum A,B Y"], "both sparse and dense"),
        (["Relu W X", "Gather X,I Y"], "needs a dense gradient"),
        (["Relu X A", "Scale A Y", "Relu X A"], "later operator overwrites"),
        (["Gather X,I Y", "Copy J I"], "later operator overwrites"),
        (["RemoveDataBlocks X,I Y"], "has no gradient"),
        (["AddPadding X,N Y"], "reads output 1"),
        (["PRelu Y,W Y"], "which it overwrites"),
        (["Log Y Y"], "which it overwrites"),
        (["Max Y,X Y"], "which it overwrites"),
    ],
)
def test_gradients_that_would_be_wrong_are_refused(forward, message):
    with pytest.raises(Caffe2Error, match=message):
        backward(list(map(op, forward)), ["Y"])


def test_operators_off_the_path_are_skipped():
    forward = [op("Unknown W X"), op("StopGradient X S"), op("Unknown X Z"), op("Sum S,B Y")]
    assert backward(forward, {"Y": "dY"}) == ([], {"Y": "dY", "S": "dY", "B": "dY"})


@pytest.mark.parametrize("seed", range(30))
def test_gradients_survive_any_reuse_of_blobs(seed):
    """Sums hand their gradient on without a copy, and blobs are overwritten. The nets are linear."""
    rng, net = np.random.default_rng(seed), core.Net("linear")
    slopes = {"a": np.array([1.0, 0.0]), "b": np.array([0.0, 1.0])}
    for _ in range(8):
        first, second = map(str, rng.choice(list(slopes), 2))
        output = str(rng.choice([name for name in ("c", "d", "e") if name != second or name == first]))
        if rng.random() < 0.6:
            slopes[str(net.Sum([first, second], output))] = slopes[first] + slopes[second]
        else:
            slopes[str(net.Scale(first, output, scale=3.0))] = 3 * slopes[first]
    gradients = net.AddGradientOperators([output])
    workspace.blobs.update(a=np.float32([1]), b=np.float32([1]))
    workspace.RunNetOnce(net)
    found = [workspace.FetchBlob(gradients[name])[0] if name in gradients else 0 for name in "ab"]
    assert found == slopes[output].tolist()
