"""Nets as oplab graphs and as nomnigraph modules, and back."""

import numpy as np
import pytest

import oplab
from oplab import ops
from oplab.caffe2 import Caffe2Error, UnsupportedError, to_graph, to_net
from oplab.caffe2.messages import describe
from oplab.caffe2.proto.caffe2_pb2 import NetDef
from oplab.caffe2.python import core, workspace
from oplab.caffe2.python import nomnigraph as ng

RNG = np.random.default_rng(0)
BLOBS = {name: RNG.normal(size=shape).astype("float32") for name, shape in {"x": (2, 3), "w": (4, 3), "b": 4}.items()}


def layer(*more):
    fc, relu = core.CreateOperator("FC", ["x", "w", "b"], "y"), core.CreateOperator("Relu", "y", "y", engine="CUDNN")
    return NetDef(name="layer", type="dag", op=[fc, relu, *more])


def mystery():
    return core.CreateOperator("Mystery", ["y", "y"], ["x", "z"], name="m", k=[1, 2], mode='a"b', body=NetDef(name="n"))


def listed(net):
    return list(map(describe, net.op))


@pytest.mark.parametrize("external", [{}, {"external_input": ["unused", "b"], "external_output": ["y", "x"]}])
def test_a_net_comes_back_as_it_was_even_through_a_file(external, tmp_path):
    net = layer(mystery())
    net.MergeFrom(NetDef(**external))
    graph = to_graph(net.SerializeToString())
    assert [node.op for node in graph.nodes] == ["caffe2.FC", "caffe2.Relu", "caffe2.Mystery"]
    assert "Mystery" in graph.to_dot()
    graph.save(tmp_path / "net.txtpb")
    assert to_net(oplab.load(tmp_path / "net.txtpb")) == net


def test_edits_reach_the_net_and_keep_overwritten_blobs_apart():
    graph = to_graph(layer(mystery()))
    fc, relu, last = graph.nodes
    last.inputs, last.attrs = [fc.outputs[0], relu.outputs[0]], {"k": [3]}
    net = to_net(graph)
    assert listed(net) == ["FC(x, w, b) -> y", "Relu(y) -> y_1", "Mystery(y, y_1) -> x, z"]
    assert [(arg.name, list(arg.ints)) for arg in net.op[2].arg] == [("body", []), ("k", [3])]


def test_with_inputs_the_graph_runs_on_the_catalogue():
    graph = to_graph(layer(), BLOBS)
    assert [node.op for node in graph.nodes] == ["linear", "relu"]
    np.testing.assert_allclose(graph(**BLOBS), np.maximum(BLOBS["x"] @ BLOBS["w"].T + BLOBS["b"], 0), rtol=1e-5)
    partly = to_graph(layer(mystery(), core.CreateOperator("Relu", "z", "z")), BLOBS)
    assert [node.op for node in partly.nodes] == ["linear", "relu", "caffe2.Mystery", "caffe2.Relu"]
    with pytest.raises(Caffe2Error, match=r"also reads \['w', 'b'\]"):
        to_graph(layer(), {"x": BLOBS["x"]})


def test_a_traced_graph_becomes_a_net_that_computes_the_same():
    def model(x, w, b):
        y = ops.softmax(ops.leaky_relu(ops.linear(x, w, b), 0.25))
        return ops.concatenate([y.T, w @ x.T]).reshape(-1), ops.gather(x, np.int32([1]), 1), w, x

    graph = oplab.trace(model, *BLOBS.values(), outputs=["flat", "b", "x", "w"])
    workspace.blobs.update(BLOBS)
    workspace.RunNetOnce(to_net(graph))
    for name, expected in zip(graph.output_names, graph(**BLOBS), strict=True):
        np.testing.assert_allclose(workspace.FetchBlob(name), expected, rtol=1e-6)


@pytest.mark.parametrize("f", [lambda x: ops.softmax(x, 0), lambda x: ops.cumsum(x), lambda x: x * np.float64(0.5)])
def test_what_caffe2_cannot_say_is_refused(f):
    with pytest.raises(UnsupportedError):
        to_net(oplab.trace(f, BLOBS["x"]))


def test_a_division_of_integers_is_not_written_as_caffe2s():
    with pytest.raises(UnsupportedError):
        to_net(oplab.trace(ops.divide, np.int32([1]), np.int32([2])))


def test_nomnigraph_fuses_a_match():
    net = layer(core.CreateOperator("Relu", "x", "x"), core.CreateOperator("Softmax", "y", "p"))
    module, pattern = ng.NNModule(net), ng.NNMatchGraph()
    assert module.convertToCaffe2Proto(net) == net
    chain = [pattern.createNode(ng.Operator("FC"), True), pattern.createNode(ng.Data("any"), True)]
    chain.append(pattern.createNode(ng.Operator("Relu")))
    pattern.createEdge(*chain[:2])
    pattern.createEdge(*chain[1:])
    (match,) = module.match(pattern)
    fc, _, relu = match.nodes
    assert str(match).count("->") == 2
    module.replaceSubgraph(match, module.createNode(ng.Operator("FCRelu")), fc.inputs, relu.outputs)
    assert listed(module.convertToCaffe2Proto()) == ["FCRelu(x, w, b) -> y", "Relu(x) -> x", "Softmax(y) -> p"]

    second_reader = core.CreateOperator("Copy", "y", "z")
    assert not list(ng.NNModule(NetDef(op=[net.op[0], second_reader, net.op[1]])).match(pattern))


def test_nomnigraph_edits():
    module = ng.NNModule(layer())
    fc, relu = module.controlFlow
    x, w, b = fc.inputs
    module.replaceAllUsesWith(w, x)
    module.deleteNode(b)
    elu = module.createNode(core.CreateOperator("Elu", [], [], alpha=0.5))
    module.replaceNode(relu, elu)
    module.deleteNode(relu)
    module.replaceNode(elu.outputs[0], module.createUniqueDataNode("x"))
    assert listed(module.convertToCaffe2Proto()) == ["FC(x, x) -> y", "Elu(y) -> x_0"]
    assert (w.consumers, fc.getOperatorSuccessors()) == ([], [elu])
    for refused in (lambda: module.createEdge(x, w), lambda: module.createEdge(elu, fc.outputs[0]), relu.getInputs):
        with pytest.raises(Caffe2Error):
            refused()
    module.deleteEdge(x, fc)
    assert listed(module.convertToCaffe2Proto()) == ["FC(x) -> y", "Elu(y) -> x_0"]
    module.createEdge(elu.outputs[0], fc)
    with pytest.raises(Caffe2Error, match="its own output"):
        module.convertToCaffe2Proto()


def test_a_device_map_declares_the_inputs():
    option = core.DeviceOption(0, node_name="far")
    declared = ng.NNModule(layer(), {"w": option}).convertToCaffe2Proto().op[:3]
    assert [(op.type, *op.output, op.device_option.node_name) for op in declared] == [
        ("Declare", "x", ""),
        ("Declare", "w", "far"),
        ("Declare", "b", ""),
    ]


def test_names_stay_text_in_a_drawing(capsys):
    graph = ng.Graph()
    graph.createEdge(graph.createNode('a" -> "b\\'), graph.createNode(2))
    ng.render(graph)
    assert capsys.readouterr().out.splitlines()[1:4] == [r'  0 [label="a\" -> \"b\\"]', '  1 [label="2"]', "  0 -> 1"]
