import codecs
from pathlib import Path

import numpy as np
import pytest

from oplab import FormatError, Graph, TensorType, Workspace
from oplab.formats import graph_from_text, graph_to_text, load_graph, load_workspace

SAMPLES = Path(__file__).parents[1] / "samples"
X = np.float32([1, -2])


def sample_graph():
    graph = Graph("sample é")
    x = graph.input("x", "float32", (None,))
    y, mask = graph.add("dropout", graph.add("concatenate", [x, np.float32([0.1])]), training=False, device="cpu")
    graph.set_outputs((graph.add("split", y, (1,)), mask), ("head", "tail", "x"))
    graph.annotations["trained"] = (3, "epochs")
    graph.node("split").annotations["cost"] = 1.5
    graph.node("split").origin = "dropout"
    x.annotations["unit"] = "m"
    return graph


def sample_blobs():
    return {
        "matrix": np.float32([[1, np.nan], [-0.0, np.inf]]),
        "half é": np.array([1.5], "bfloat16"),
        "words": np.array([b"a", b"\xffb"]),
        "flag": np.array(True),
        "empty": np.zeros((0, 3), "int32"),
    }


def described(graph):
    return (
        str(graph),
        graph.annotations,
        [(node.name, node.origin, node.annotations, repr(dict(node.attrs))) for node in graph.nodes],
        [(value.name, value.type, repr(value.data), value.annotations) for value in graph.values],
    )


def assert_is_the_sample(graph):
    assert described(graph) == described(sample_graph())
    np.testing.assert_equal(graph(X), ([X[:1], np.float32([-2, 0.1])], [True] * 3))


def assert_has_the_sample_blobs(workspace):
    assert workspace.types == {name: TensorType.of(blob) for name, blob in sample_blobs().items()}
    assert [workspace[name].tobytes() for name in workspace] == [blob.tobytes() for blob in sample_blobs().values()]


@pytest.fixture(params=["graph.oplab", "graph.txtpb"])
def path(request, tmp_path):
    return tmp_path / request.param


def test_a_graph_round_trips(path):
    sample_graph().save(path)
    assert_is_the_sample(load_graph(path))


def test_a_broken_graph_with_unknown_operators_round_trips(path):
    graph = Graph()
    attrs = {"table": np.int32([[1]]), "pads": [1, (2.0, None)], "dtype": np.dtype("float16"), "raw": b"\0"}
    loop = graph.create_value('"\\\n')
    graph.create_node("Mystery", [[graph.input("x")], None, loop, graph.create_value("lost")], ("a", loop), attrs)
    graph.value("a").type = TensorType("S3", ())
    graph.create_node("Print", ["a"], 0)
    graph.save(path)
    assert described(load_graph(path)) == described(graph)


def test_what_cannot_be_saved_is_named_and_spares_the_old_file(path):
    graph = sample_graph()
    graph.save(path)
    graph.node("split").annotations["hook"] = print
    with pytest.raises(FormatError, match=r"node 'split': 'hook': .* cannot be saved"):
        graph.save(path)
    assert_is_the_sample(load_graph(path))


def test_files_of_version_1_still_load():
    assert_is_the_sample(load_graph(SAMPLES / "graph-v1.oplab"))
    assert_is_the_sample(load_graph(SAMPLES / "graph-v1.txtpb"))
    assert_has_the_sample_blobs(load_workspace(SAMPLES / "workspace-v1.oplab"))


WRITTEN = """version: 1
inputs: "x"  # Types may be left out.
nodes { name: "n" operator: "negative" inputs { value: "x" } outputs { value: "y" } }
outputs { value: "y" }
"""


@pytest.mark.parametrize("data", [codecs.BOM_UTF8 + WRITTEN.encode(), WRITTEN.replace("\n", "\r\n").encode()])
def test_text_loads_as_editors_save_it(tmp_path, data):
    (tmp_path / "any name").write_bytes(data)
    assert load_graph(tmp_path / "any name")(X).tolist() == [-1, 2]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (WRITTEN.replace("operator:", "operater:").encode(), "line 3: .*operater"),
        (WRITTEN.replace('"x"  #', '"x  #').encode(), "line 2"),
        (WRITTEN.replace("version: 1", "version: 2\nnovelty: 1").encode(), "version 2.*upgrade oplab"),
        (WRITTEN.replace("version: 1", "").encode(), "lacks the line `version: 1`"),
        (WRITTEN.replace('value: "y" } }', 'value: "x" } }').encode(), "already has a value named 'x'"),
        (WRITTEN.replace('name: "n"', "").encode(), "name must be a string that is not empty"),
        (WRITTEN.encode() + b'values { name: "x" type { dtype: "object" } }', "value 'x': 'object' is not a dtype"),
        (b"version: 1 outputs {" + b"list { items {" * 5000, "nests far deeper|too deep"),
        (WRITTEN.encode("utf-16"), "UTF-16"),
        ((WRITTEN + "# é").encode("latin-1"), "not saved as UTF-8: see line 5"),
        (b'{"cells": []}', "not an oplab graph"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_text_names_the_cause(tmp_path, data, complaint):
    (tmp_path / "bad.txtpb").write_bytes(data)
    with pytest.raises(FormatError, match=rf"bad\.txtpb.*({complaint})"):
        load_graph(tmp_path / "bad.txtpb")


def test_text_cut_at_any_line_is_refused():
    lines = graph_to_text(sample_graph()).splitlines()
    for count in range(len(lines)):
        with pytest.raises(FormatError):
            graph_from_text("\n".join(lines[:count]))


def test_a_workspace_round_trips_with_its_parents_blobs(tmp_path):
    Workspace(sample_blobs()).child().save(tmp_path / "blobs")
    assert_has_the_sample_blobs(Workspace.load(tmp_path / "blobs"))
    with pytest.raises(FormatError, match="holds a workspace, not a graph"):
        load_graph(tmp_path / "blobs")
