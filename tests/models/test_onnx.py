import json
import os

import numpy as np
import pytest

import oplab
from oplab.cli import main
from oplab.graph.modules import CLASSES, module_of
from oplab.nesting import leaves, map_leaves

onnx = pytest.importorskip("onnx")
from onnx import TensorProto, helper, numpy_helper  # noqa: E402

from oplab.importers.onnx.table import RULES  # noqa: E402
from tests.models import onnx_cases  # noqa: E402

X = np.float32([[1, -2, 3], [0, 5, -1]])
node = helper.make_node


def save(path, nodes, stored=(), opset=21, shape=X.shape, sparse=(), **model):
    inputs, outputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)], [onnx.ValueInfoProto(name="y")]
    graph = helper.make_graph(nodes, "g", inputs, outputs, stored, sparse_initializer=sparse)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("own", 1)]
    path.write_bytes(helper.make_model(graph, opset_imports=opsets, **model).SerializeToString())
    return path


def external(location, dims=(3,), name="w", **fields):
    tensor = TensorProto(name=name, dims=dims, data_type=TensorProto.FLOAT, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, **fields}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def branch(*nodes, stored=()):
    return helper.make_graph(nodes, "branch", [], [helper.make_tensor_value_info("b", TensorProto.FLOAT, None)], stored)


def choice(then):
    true = node("Constant", [], ["true"], value=numpy_helper.from_array(np.array(True)))
    return [true, node("If", ["true"], ["y"], then_branch=then, else_branch=branch(node("Neg", ["x"], ["b"])))]


def by_definitions(graph, inputs):
    arrays = {value: value.data for value in graph.values} | dict(zip(graph.inputs, inputs, strict=True))
    for each in graph.order():
        operator, operands, attrs = each.bound()
        with np.errstate(all="ignore"):
            results = leaves(operator.last_resort(map_leaves(arrays.get, operands), None, attrs))
        arrays.update(zip(each.output_values, map(np.asarray, results), strict=True))
    return map_leaves(arrays.get, graph.outputs)


def test_onnxs_own_node_tests_pass_for_every_operator_in_the_table(tmp_path):
    """The benchmark runs the kernels, which take long to compile, and the other dtypes and the opaque nodes."""
    covered = set()
    for case in onnx_cases.node_cases():
        if onnx_cases.op_type(case) in RULES and not case.name.startswith(onnx_cases.NEAR_ZERO):
            graph, inputs = onnx_cases.load(case, tmp_path)
            is_usual = all(value.dtype in ("float32", "int64", "int32", "bool") for value in graph.inputs)
            if onnx_cases.is_mapped(graph) and is_usual:
                onnx_cases.compare(case, by_definitions(graph, inputs))
                covered.add(onnx_cases.op_type(case))
    assert covered == set(RULES)


def test_the_opset_decides_what_an_operator_means(tmp_path):
    x, softmax = X.reshape(1, 2, 3), [node("Softmax", ["x"], ["y"], axis=1)]
    old, new = (oplab.load(save(tmp_path / "m.onnx", softmax, opset=each, shape=x.shape))(x) for each in (11, 13))
    assert (old.sum(), new.sum()) == pytest.approx((1, 3))
    for opset in (5, onnx.defs.onnx_opset_version() + 1):
        graph = oplab.load(save(tmp_path / "m.onnx", [node("Add", ["x", "x"], ["y"])], opset=opset))
        assert [each.op for each in graph.nodes] == ["onnx.Add"]


def test_an_opaque_node_runs_and_saves_with_what_its_subgraph_reads(tmp_path):
    (tmp_path / "data").write_bytes(b"junk" + X[0].tobytes())
    then = branch(node("Add", ["r", "w"], ["b"]), stored=[external("data", offset=4)])
    graph = oplab.load(save(tmp_path / "m.onnx", [node("Relu", ["x"], ["r"]), *choice(then)], shape=["n", 3]))
    graph.save(tmp_path / "g.oplab")
    (tmp_path / "data").unlink()
    assert [each.op for each in graph.nodes] == ["relu", "onnx.If"]
    np.testing.assert_array_equal(oplab.load(tmp_path / "g.oplab")(X[1:]), np.maximum(X[1:], 0) + X[0])


def test_what_an_opaque_node_cannot_do_is_said(tmp_path):
    with pytest.raises(oplab.DefinitionError, match=r"onnx\.Celu is run by onnx, which gives no gradient"):
        oplab.gradient_graph(oplab.load(save(tmp_path / "m.onnx", [node("Celu", ["x"], ["y"])])))
    graph = oplab.load(save(tmp_path / "m.onnx", [node("<b>", ["x"], ["y"], domain="own", k='"]')]))
    assert "onnx.own.&lt;b&gt;" in graph.to_svg()
    with pytest.raises(oplab.DefinitionError, match="reference evaluator cannot run own"):
        graph(X)


@pytest.mark.parametrize("location", ["../secret", "inner/../../secret", "link", "linked/secret", "absolute", "pipe"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_external_data_stay_inside_the_models_folder(location, is_nested, tmp_path):
    (secret := tmp_path / "secret").write_bytes(X[0].tobytes())
    (folder := tmp_path / "model" / "inner").mkdir(parents=True)
    (folder.parent / "link").symlink_to(secret)
    (folder.parent / "linked").symlink_to(tmp_path)
    os.mkfifo(folder.parent / "pipe")
    stored = [external(secret if location == "absolute" else location)]
    nested = choice(branch(node("Add", ["x", "w"], ["b"]), stored=stored)), ()
    path = save(folder.parent / "m.onnx", *(nested if is_nested else ([node("Add", ["x", "w"], ["y"])], stored)))
    with pytest.raises(oplab.FormatError, match=r"tensor 'w'.*(outside the model's folder|not a plain file)"):
        oplab.load(path)


def doubling(depth):
    def function(level, *body):
        return helper.make_function("own", f"f{level}", ["x"], ["y"], body, [helper.make_opsetid(*p) for p in opsets])

    opsets = ("", 21), ("own", 1)
    calls = [[node(f"f{level}", [a], [b], domain="own") for a, b in ("xt", "ty")] for level in range(depth + 1)]
    functions = [function(0, node("Add", ["x", "x"], ["y"])), *(function(n + 1, *calls[n]) for n in range(depth))]
    return {"nodes": [node(f"f{depth}", ["x"], ["y"], domain="own")], "functions": functions}


def test_functions_are_inlined(tmp_path):
    np.testing.assert_array_equal(oplab.load(save(tmp_path / "m.onnx", **doubling(2)))(X), 16 * X)


ONE = numpy_helper.from_array(np.float32([1]), "w"), numpy_helper.from_array(np.int64([0]))
BAD = {
    "brings it to": {"stored": [TensorProto(name="w", dims=[2**40], data_type=TensorProto.FLOAT)]},
    "the shape .* brings it to": {"sparse": [helper.make_sparse_tensor(*ONE, [2**20, 2**20])]},
    "reading 'data' brings it to": {"stored": [external("data", [2**18], f"w{n}") for n in range(99)]},
    "inlining its functions brings it to": doubling(40),
    "takes 1,099,511,627,776 bytes": {"stored": [external("data", length=2**40)]},
    "no tensor has the shape": {"stored": [external("data", [-1])]},
    "do not fit its type": {"stored": [TensorProto(name="w", dims=[3], data_type=TensorProto.FLOAT)]},
    "cannot be read": {"stored": [external("missing")]},
    "nothing before it produces 'z'": {"nodes": [node("Neg", ["z"], ["y"])]},
}


@pytest.mark.parametrize("message", BAD)
def test_no_size_is_taken_on_trust(message, tmp_path):
    (tmp_path / "data").write_bytes(bytes(2**20))
    path = save(tmp_path / "m.onnx", **{"nodes": [node("Neg", ["x"], ["y"])], **BAD[message]})
    with pytest.raises(oplab.FormatError, match=message):
        oplab.load(path)


def test_a_huge_fill_opens_as_a_node_and_a_damaged_file_is_called_so(tmp_path):
    shape = numpy_helper.from_array(np.int64([2**20, 2**20]), "shape")
    path = save(tmp_path / "m.onnx", [node("ConstantOfShape", ["shape"], ["y"])], [shape])
    assert oplab.load(path).outputs.shape == (2**20, 2**20)
    for damaged in (path.read_bytes()[:30], b""):
        path.write_bytes(damaged)
        with pytest.raises(oplab.FormatError, match="ONNX model"):
            oplab.load(path)


def test_show_prints_a_model_and_draws_it_folded(tmp_path, capsys):
    names = ["x", *"abcdefg", "y"]
    nodes = [node("Tanh", [names[at]], [names[at + 1]]) for at in range(8)]
    for at, each in enumerate(nodes):
        each.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr(["", f"layers.{at // 2}", "tanh"]))
        each.metadata_props.add(key="pkg.torch.onnx.class_hierarchy", value="['a.Net', 'a.Layer', 'aten.tanh']")
    path = save(tmp_path / "model.bin", nodes)
    graph = oplab.load(path)
    assert dict(graph.annotations[CLASSES])[module_of(graph.nodes[-1])] == "Layer"
    assert main(["show", str(path), "--json", "--svg", str(tmp_path / "m.svg")]) == 0
    assert json.loads(capsys.readouterr().out)["graph"] == {"name": "model", "operators": {"tanh": 8}}
    assert (tmp_path / "m.svg").read_text().count(" · Layer") == 4
