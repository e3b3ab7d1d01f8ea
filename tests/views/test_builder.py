import html
import linecache
import re
import subprocess
import sys

import numpy as np
import pytest

import oplab
from oplab import ops, views
from oplab.nesting import leaves
from oplab.operators import registry
from oplab.sampling import sample
from oplab.views.builder import templates
from oplab.views.builder.call import literal_of, random_operand, typed_operand
from oplab.views.builder.search import OTHER_NAMES, search


def text(surface):
    return html.unescape(re.sub(r"<[^>]+>", "", surface.html))


def run(code):
    namespace = {"__name__": "__main__", "print": lambda value: None}
    exec(code, namespace)
    return namespace


@pytest.fixture
def builder():
    built = views.operator_builder("negative")
    yield built
    built.close()


def test_every_operator_has_a_small_valid_sample():
    for operator in registry.catalogue():
        example = sample(operator)
        operator.prepare(example.inputs, example.attrs)
        assert example.size < 1000, operator.name


@pytest.mark.parametrize("name", ["softmax", "hstack", "add_padding", "dropout", "pad", "split", "cast", "gelu"])
def test_the_exported_script_gives_what_the_builder_shows(name):
    builder = views.operator_builder(name)
    assert not builder.problem.html
    for exported, shown in zip(leaves(run(builder.as_python())["result"]), leaves(builder.output), strict=True):
        np.testing.assert_array_equal(exported, shown, strict=True)


def test_search_puts_names_before_documentation():
    assert search("softmax")[0] is ops.softmax
    assert ops.add_padding in search("PADDING add")
    assert not search("softmax_backward")


def test_search_knows_other_names_and_says_when_nothing_matches():
    assert set(search("matrix product")[:2]) == {ops.matmul, ops.linear}
    assert {ops.mean, ops.avg_pool} <= set(search("Averages"))
    assert search("LayerNorm")[0] is search("layer norm")[0] is ops.layer_norm
    assert set(" ".join(OTHER_NAMES).split()) <= set(ops.__all__)
    catalogue = views.operator_builder("relu")._catalogue
    for query, words, first in (
        ("sofmax", "nearest", ["softmax"]),
        ("<fft>", "Try another", []),
        ("relu", "", ["relu"]),
    ):
        catalogue._query.value = query
        assert words in text(catalogue._message)
        assert (query in text(catalogue._message)) == bool(words)
        assert [label.removesuffix(" (yours)") for label, _ in catalogue._list.options[:1]] == first


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "float64"])
def test_typed_values_read_back_exactly(dtype):
    array = np.array([[0.1, -np.inf], [np.nan, 1 / 3]]).astype(dtype)
    assert typed_operand("x", literal_of(array), dtype).array.tobytes() == array.tobytes()


@pytest.mark.parametrize(
    ("typed", "dtype", "message"),
    [
        ("[1, 2", "float32", "cannot be read"),
        ("print(1)", "float32", "cannot be read"),
        ("[" * 500 + "]" * 500, "float32", "cannot be read"),
        ("[[1], [2, 3]]", "float32", r"x is ragged: x\[0\] has shape \[1\], but x\[1\] has shape \[2\]"),
        ("[[1, 2], [3, [4]]]", "float32", r"x\[1\]\[0\] is one value, but"),
        ("[1, '2']", "float32", r"x\[1\] is '2', which float32 cannot"),
        ("[nan]", "int32", "a whole number"),
        ("{1: 2}", "float32", "in square brackets"),
        ("[1j]", "bfloat16", "bfloat16 cannot"),
        ("[" * 70 + "]" * 70, "float32", "more than 32 axes"),
        ("[1.5]", "int32", "int32 cannot"),
        ("[300]", "uint8", "from 0 to 255"),
        ("[None]", "float32", "float32 cannot"),
    ],
    ids=lambda value: value[:12],
)
def test_bad_values_are_refused_by_name(typed, dtype, message):
    with pytest.raises(oplab.InputError, match=f"^(?=x).*{message}"):
        typed_operand("x", typed, dtype)


def test_a_random_input_is_made_by_its_code_and_has_a_limit():
    operand = random_operand("x", "3, 2", "float16", 5)
    np.testing.assert_array_equal(eval(operand.code), operand.array, strict=True)
    with pytest.raises(oplab.InputError, match="the limit is"):
        random_operand("x", "100000, 100000", "float32", 0)


def test_large_inputs_are_inferred_and_run_only_on_request(builder):
    builder._form.tensors[0].source.value = "random"
    assert builder.output is None
    assert "float32[1024, 256]" in text(builder._outputs)
    builder.run()
    assert builder.output.shape == (1024, 256)


def test_each_device_with_a_kernel_can_be_chosen():
    pytest.importorskip("numba_cuda")
    builder = views.operator_builder("softmax")
    expected = builder.output
    builder.device = "cuda-sim"
    assert not builder.problem.html
    np.testing.assert_allclose(builder.output, expected, rtol=1e-5)
    assert builder.python_line == "oplab.ops.softmax(x, device='cuda-sim')"
    with pytest.raises(oplab.DeviceError, match="simulator's speed says nothing"):
        builder.time()
    builder.select(templates.define(NOTEBOOK_CELL))
    assert (builder.device, builder._device.options) == ("cpu", ("cpu",))
    with pytest.raises(oplab.DeviceError, match="squash has no kernel for 'cuda'"):
        builder.device = "cuda"


def test_the_lines_for_drawing_and_timing_do_what_the_buttons_did():
    builder = views.operator_builder("softmax")
    builder._form.fill([np.ones((1, 1), "float32")], {"axis": 0})
    builder.draw()
    (x,) = eval(builder.python_line, {"oplab": oplab})
    np.testing.assert_array_equal(ops.softmax(x, axis=0), builder.output)
    timed, again = builder.time(), eval(builder.python_line, {"oplab": oplab, "x": x})
    assert (timed.name, timed.rows[0].inputs) == (again.name, again.rows[0].inputs)
    assert timed.name == "softmax(axis=0)"


def test_a_new_operator_gets_a_variable_but_never_takes_one(builder, monkeypatch):
    notebook = sys.modules["__main__"]
    monkeypatch.setattr(builder, "check", lambda: None)
    monkeypatch.setattr(notebook, "squash", "mine", raising=False)
    builder.define(NOTEBOOK_CELL)
    assert notebook.squash == "mine"
    del notebook.squash
    builder.define(NOTEBOOK_CELL)
    assert notebook.squash is builder.operator


def test_an_error_takes_the_place_of_the_result(builder):
    builder._form.tensors[0].text.value = "[1,"
    assert "x cannot be read" in text(builder.problem)
    assert (builder.output, text(builder._outputs)) == (None, "")


def test_undo_and_a_refused_append_leave_the_graph_as_it_was():
    graph = oplab.trace(lambda x: ops.abs(x), np.ones(3, "int32"), outputs="y")
    before = str(graph)
    builder = views.operator_builder("matmul", graph=graph)
    with pytest.raises(oplab.InputError, match="matmul"):
        builder.append(["abs", "new"])
    assert str(graph) == before
    builder.select("negative")
    builder.append(name="flipped")
    assert graph(np.int32([1, -2, 3])).tolist() == [-1, -2, -3]
    builder.undo()
    assert str(graph) == before
    with pytest.raises(oplab.InputError, match="nothing to undo"):
        builder.undo()


def test_the_script_builds_the_same_graph(builder):
    builder.append(['it\'s "x"\n'], "<a>")
    builder.select("dropout")
    builder.append()
    builder.select("hstack")
    builder.append(["<a>"] * len(builder._form.tensors))
    assert str(run(builder.as_python())["graph"]) == str(builder.graph)


@pytest.mark.parametrize("template", templates.TEMPLATES)
def test_templates_pass_their_check(template):
    operator = templates.define(templates.fill(template, "from_template"))
    assert oplab.verify(operator, seed=0, examples=15, layouts="C").resolution.keys() == {"forward", "backward"}


NOTEBOOK_CELL = """
import numpy as np
import oplab
from numpy import tanh
from oplab import ops

GAIN = 3.0

def scaled(x):
    return x * GAIN

@oplab.op(oplab.floats("n"), out="n")
def squash(x):
    return scaled(tanh(x))

@squash.gradient
def _(grad, y, inputs):
    return (scaled(grad) * (1 - ops.square(ops.tanh(inputs[0]))),)
"""


def test_the_exported_test_runs_in_pytest_with_a_notebooks_operator(tmp_path):
    builder = views.operator_builder(templates.define(NOTEBOOK_CELL))
    builder.append()
    (tmp_path / "test_exported.py").write_text(builder.as_test())
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False)
    assert "3 passed" in done.stdout, done.stdout


def test_an_operator_without_source_is_not_exported_as_if_it_had_one():
    operator = templates.define(NOTEBOOK_CELL)
    del linecache.cache[operator.definition.__code__.co_filename]
    with pytest.raises(oplab.DefinitionError, match="squash cannot be written out"):
        views.operator_builder(operator).as_test()


def test_an_operator_shows_its_documentation_as_text():
    @oplab.op(oplab.floats("n"), out="n")
    def documented(x):
        """<script>alert(1)</script> and `x`."""
        return x

    shown = documented._repr_mimebundle_()["text/html"]
    assert "&lt;script&gt;alert(1)&lt;/script&gt; and <code>x</code>" in shown
