import gc
import html
import re
import sys
import weakref
from functools import partial

import ipywidgets as widgets
import ml_dtypes
import numpy as np
import pytest

import oplab
from oplab import views
from oplab.checker.model.failure import Failure
from oplab.views.base import WIDGET_MIME, Surface, _family
from tests.views import kernels

HOSTILE = """<script>alert("x")</script>'$a$"""


@pytest.fixture(scope="module")
def report():
    return kernels.overflow()


@pytest.fixture(scope="module")
def gradient_file(tmp_path_factory):
    kernels.wrong_gradient().counterexample.save(path := tmp_path_factory.mktemp("saved") / "gradient.oplab")
    return path


@pytest.fixture
def notebook(monkeypatch):
    """Defines variables where a notebook keeps them."""
    return lambda **values: [
        monkeypatch.setattr(sys.modules["__main__"], *each, raising=False) for each in values.items()
    ]


def markup(widget):
    return "\n".join(each.html for each in _family(widget) if isinstance(each, Surface))


def text(widget):
    return html.unescape(re.sub("<[^>]+>", "", markup(widget)))


def control(widget, label):
    return next(each for each in _family(widget) if getattr(each, "description", None) == label)


def click(widget, label):
    control(widget, label).click()


def run_line(explorer, **variables):
    """The value of the Python that the explorer shows for the last click."""
    *statements, expression = explorer.python_line.splitlines()
    namespace = {"oplab": oplab, "np": np, "counterexample": explorer.counterexample, **variables}
    exec("\n".join(statements), namespace)
    return eval(expression, namespace)


def test_a_failing_report_displays_as_a_widget_with_static_fallbacks(report):
    bundle = report._repr_mimebundle_()
    assert set(bundle) == {WIDGET_MIME, "text/html", "text/plain"}
    assert bundle["text/plain"] == repr(report)
    for words in ("89.0", "88.0 passes", "✗ ", "oplab.verify("):
        assert words in bundle["text/html"]
    assert "data-act=" not in bundle["text/html"].partition("</style>")[2]


def test_each_step_shows_its_change_and_its_size(report):
    explorer, steps = views.explore(report), report.counterexample.steps
    assert explorer.step == len(steps) - 1
    click(explorer, "First")
    assert "First found · 6 elements" in text(explorer)
    for step in steps[1:]:
        click(explorer, "Next")
        assert step.change in text(explorer)
        assert step.message in text(explorer)
        assert run_line(explorer) is step
    assert "1 element, down from 6" in text(explorer)
    with pytest.raises(oplab.InputError, match="no step 99"):
        explorer.step = 99


@pytest.mark.parametrize(("value", "verdict"), [("88.7", "pass"), ("88.8", "fail")])
def test_an_edited_value_is_run_and_its_line_does_the_same(report, value, verdict):
    explorer = views.explore(report)
    control(explorer, "x[0, 0] =").value = value
    click(explorer, "Run with this value")
    assert explorer.report.verdict == run_line(explorer).verdict == verdict
    assert f"{verdict.upper()} softmax with this edit" in text(explorer)
    assert report.counterexample.inputs[0].item() == 89
    click(explorer, "Undo edits")
    assert control(explorer, "x[0, 0] =").value == "89.0"


def test_an_edit_keeps_the_strides_that_the_failure_needs():
    def as_if_contiguous(x):
        return x.copy() if x.flags.c_contiguous else x[::-1].copy()

    explorer = views.explore(
        oplab.check(as_if_contiguous, [np.float32([1, 2, 3])[::-1]], reference=lambda x: x, seed=0)
    )
    assert explorer.edit("x", (0,), 7).verdict == run_line(explorer).verdict == "fail"
    assert explorer.report.counterexample.steps[0].inputs[0].strides == (-4,)


def test_the_upstream_gradient_can_be_edited():
    explorer = views.explore(kernels.wrong_gradient())
    assert explorer.edit("upstream", (0,), 0).verdict == run_line(explorer).verdict == "pass"


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("float32", "ten"), ("float32", "1e39"), ("int8", "300"), ("int8", "1.5"), ("S2", "b'long'"), ("int8", "")],
)
def test_a_value_that_does_not_fit_is_refused_in_the_widget(dtype, value):
    explorer = views.explore(oplab.check(lambda x: x[:0], [np.ones(1, dtype)], reference=lambda x: x, seed=0))
    control(explorer, "x[0] =").value = value
    click(explorer, "Run with this value")
    assert f"{value!r} is not a value that" in text(explorer.problem)
    assert explorer.report is None
    click(explorer, "Copy as a test")
    assert not explorer.problem.html


def opaque_identity(x):
    return np.asarray(x) + 0


@pytest.mark.parametrize(("inputs", "value"), [(oplab.floats("n"), 20000), (np.float32([7]), -20000)])
def test_an_edit_beyond_the_range_is_judged_as_sharply(inputs, value):
    report = oplab.check(lambda x: np.clip(x, -6, 6), [inputs], reference=opaque_identity, seed=0, isolate=False)
    edited = views.explore(report).edit("x", (0,), value)
    assert f"where the reference has {value}.0" in edited.summary


def test_an_edit_whose_gradient_cannot_be_judged_is_no_pass():
    report = oplab.check(np.exp, [np.float32([1])], reference=np.exp, backward=lambda grad, y, inputs: (grad,))
    explorer = views.explore(report)
    assert explorer.edit("x", (0,), "inf").verdict == "inconclusive"
    assert "PASS" not in text(explorer).partition("fails when")[0]
    assert "an output was not finite" in text(explorer)


def test_a_counterexample_passes_only_if_the_part_that_failed_is_judged(gradient_file):
    saved = oplab.load(gradient_file)
    report = oplab.check(np.tanh, saved, reference=np.tanh)
    assert (report.verdict, "pass backward=" in report.summary) == ("inconclusive", True)
    forward = oplab.check(np.sin, [np.float32([1])], reference=np.tanh).counterexample
    report = forward.rerun(reference=None, backward=lambda grad, y, inputs: (grad * np.cos(inputs[0]),))
    assert (report.verdict, "pass reference=" in report.summary) == ("inconclusive", True)


def test_reruns_and_edits_find_the_repair_and_say_so(report, notebook):
    notebook(softmax=kernels.softmax, report=report)
    explorer = views.explore(report)
    click(explorer, "Rerun")
    assert "FAIL softmax on the smallest example" in text(explorer)
    notebook(softmax=kernels.softmax_numpy)
    click(explorer, "Rerun")
    assert explorer.report.passed
    assert explorer.python_line == "report.counterexample.rerun(target=softmax)"
    assert explorer.edit("x", (0, 0), 90).passed
    assert "softmax as the notebook now has it" in text(explorer)
    control(explorer, "kernel").value = ""
    assert explorer.edit("x", (0, 0), 90).verdict == "fail"
    assert "kernel: the one that was checked" in text(explorer)


def test_a_repair_is_found_inside_a_partial(report, notebook):
    notebook(softmax=kernels.softmax)
    checked = oplab.check(partial(kernels.softmax), report.counterexample, reference=kernels.softmax_numpy)
    explorer = views.explore(checked)
    notebook(softmax=kernels.softmax_numpy)
    assert explorer.rerun().passed
    assert run_line(explorer, softmax=kernels.softmax_numpy).passed


def test_a_local_name_is_not_taken_for_the_notebooks(notebook):
    kernel = np.vectorize(abs, ["float32"])
    explorer = views.explore(oplab.check(kernel, oplab.Example(np.float32([-1])), reference=np.positive))
    notebook(kernel=np.positive)
    assert explorer.rerun().verdict == "fail"


def test_a_saved_file_opens_without_its_kernel_and_runs_once_it_is_given(report, tmp_path, notebook):
    explorer = views.explore(report)
    control(explorer, "file").value = str(path := tmp_path / "found.oplab")
    click(explorer, "Save")
    opened = views.explore(path)
    assert "88.0 passes" in text(opened)
    click(opened, "Run with this value")
    assert "the check had softmax as its kernel" in text(opened.problem)
    notebook(softmax=kernels.softmax, softmax_numpy=kernels.softmax_numpy)
    click(opened, "Run with this value")
    assert opened.report.verdict == "fail"
    assert views.explore(path, kernels.softmax_numpy, reference=kernels.softmax_numpy).rerun().passed


def test_a_saved_gradient_needs_its_backward_and_finds_numpys_functions(gradient_file, notebook):
    explorer = views.explore(gradient_file)
    assert control(explorer, "kernel").value == control(explorer, "reference").value == "np.tanh"
    click(explorer, "Rerun")
    assert "the check had tanh_backward as its backward" in text(explorer.problem)
    assert explorer.report is None
    control(explorer, "backward").value = "None"
    assert explorer.rerun().verdict == "inconclusive"
    control(explorer, "backward").value = "lambda grad, y, inputs: (grad * (1 - y * y),)"
    assert explorer.rerun().passed
    assert run_line(explorer).passed
    notebook(tanh=np.sin)  # a kernel by that name must not become its own reference
    assert "forward" in explorer.rerun().summary
    assert explorer.report.verdict == "fail"


@pytest.mark.parametrize(
    ("typed", "words"), [("nothing", "'nothing' is not defined"), ("a b", "neither"), ("3", "must be")]
)
def test_a_box_that_holds_no_function_says_so(report, typed, words):
    explorer = views.explore(report)
    control(explorer, "kernel").value = typed
    click(explorer, "Rerun")
    assert words in text(explorer.problem)
    assert "Traceback" not in text(explorer.problem)


def test_a_saved_lambda_runs_only_once_the_user_has_put_it_in_its_box(tmp_path):
    oplab.check(np.sin, [np.float32([1])], reference=lambda x: np.cos(x)).counterexample.save(tmp_path / "found.oplab")
    explorer = views.explore(tmp_path / "found.oplab")
    click(explorer, "Rerun")
    assert explorer.report is None
    hints = next(each for each in _family(explorer) if "Put it in the box" in getattr(each, "html", ""))
    hints._handle_custom_msg({"act": "use", "role": "reference"}, [])
    assert control(explorer, "reference").value == "lambda x: np.cos(x)"
    assert explorer.rerun().verdict == "fail"


def test_a_saved_file_is_rerun_with_the_outputs_that_its_check_declared(tmp_path):
    report = oplab.check(opaque_identity, [oplab.floats("n")], out=oplab.floats("n", dtype="float64"), reference=abs)
    report.counterexample.save(tmp_path / "found.oplab")
    assert (
        "float64 is declared" in views.explore(tmp_path / "found.oplab", opaque_identity, reference=abs).rerun().summary
    )


def test_a_saved_file_is_rerun_with_the_tolerance_of_its_check(tmp_path):
    oplab.check(np.sin, [np.float32([1])], reference=np.cos, rtol=0.1).counterexample.save(tmp_path / "found.oplab")
    assert views.explore(tmp_path / "found.oplab", lambda x: np.cos(x) * 1.05, reference=np.cos).rerun().passed


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("notes.txt", "exists"),
        (" ", "needs a name"),
        (".", "is a folder"),
        ("absent/a.oplab", "there is no folder"),
        ("notes.txt/a.oplab", "there is no folder"),
        ("~nobody-at-all/a.oplab", "there is no folder"),
        ("a" * 300, "name too long"),
        ("a\0", "null"),
    ],
    ids=lambda each: ascii(each[:20]),
)
def test_saving_never_replaces_a_file_and_says_what_is_in_the_way(report, tmp_path, monkeypatch, name, words):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "notes.txt").write_text("mine")
    explorer = views.explore(report)
    control(explorer, "file").value = name
    click(explorer, "Save")
    assert words in text(explorer.problem)
    assert "Traceback" not in text(explorer.problem)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "mine")


def test_the_copied_test_fails_until_the_kernel_is_repaired(report, monkeypatch):
    def run():
        exec(views.regression_test(report), namespace := {})
        namespace["test_softmax_regression"]()

    with pytest.raises(AssertionError, match="nan where"):
        run()
    monkeypatch.setattr(kernels, "softmax", kernels.softmax_numpy)
    run()


def test_the_plots_follow_steps_and_edits_and_are_never_stale():
    explorer = views.explore(kernels.wrong_gradient())
    click(explorer, "Gradient plots")
    assert "Claimed against measured" in text(explorer)
    assert "oplab.views.gradients(" in explorer.python_line
    click(explorer, "First")
    assert "at step 0 · ✗ 2 wrong ● 1 right" in text(explorer)
    explorer.edit("x", (2,), -2)
    assert "at step 0, edited · ✗ 1 wrong ● 2 right" in text(explorer)
    click(explorer, "Gradient plots")
    assert run_line(explorer).entry.label == "x[1]"
    control(explorer, "backward").value = "lambda grad, y, inputs: 1 / 0"
    click(explorer, "Undo edits")
    assert "Claimed against measured" not in text(explorer)
    assert "ZeroDivisionError" in text(explorer)


def test_a_graph_names_its_node_at_fault():
    @oplab.op(oplab.floats("n"), out="n")
    def doubled(x):
        return 2 * x

    @doubled.gradient
    def _(grad, y, inputs):
        return (grad,)

    found = oplab.check(oplab.trace(lambda x: oplab.ops.relu(doubled(x)), np.ones(2, "f")), seed=0).counterexample
    explorer = views.explore(found)
    assert f"node at fault{found.node}" in text(explorer)
    for label in ("Node at fault", "Gradient plots"):
        click(explorer, label)
        assert not explorer.problem.html
        assert isinstance(run_line(explorer), widgets.Widget)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("kernel", "x", "words"),
    [
        (lambda x: x + 1, np.array(1.0), "float64[]"),
        (lambda x: x.T, np.zeros((0, 3)), "no elements"),
        (lambda x: x[::-1].copy(), np.array([b"a", b"b"]), "b'"),
        (lambda x: ~x, np.array([True]), "False"),
        (lambda x: x + 1, np.int64([2**62]), "4611686018427387905"),
        (lambda x: -x, np.float32([np.inf]), "-inf"),
        (lambda x: x + x, np.ones(2, ml_dtypes.bfloat16), "bfloat16"),
        (lambda x: x.astype("float16"), np.float32([1]), "float16[1]"),
        (lambda x: x + x, np.ones(2, ml_dtypes.float8_e4m3fn), "float8_e4m3fn[2]"),
        (np.conj, np.complex64([1j]), "error"),
        (lambda x: 1 / 0, np.float32([1]), "ZeroDivisionError"),
        (lambda x: np.add(x, 1, out=x) - 1, np.float32([1]), "mutates="),
    ],
)
def test_every_kind_of_failure_and_tensor_reads_clearly(kernel, x, words):
    explorer = views.explore(oplab.check(kernel, [x], reference=lambda x: x, seed=0))
    explorer.step = 0
    assert words in text(explorer)
    assert not explorer.problem.html


def test_a_step_of_a_million_elements_opens_on_the_worst_and_sends_a_few_kilobytes():
    x = np.random.default_rng(0).random((1000, 1000), np.float32)
    got = x.copy()
    got[765, 432] = 12345
    step = Failure(oplab.Example(x), "forward", "value", "wrong", "output", got, x, got != x, (765, 432))
    explorer = views.explore(oplab.Counterexample("copy", [step]))
    assert "✗ 12345.0" in text(explorer)
    assert "1 of 1,000,000 wrong" in text(explorer)
    assert len(markup(explorer)) < 50_000


def test_names_and_messages_stay_text():
    def kernel(x):
        raise ValueError(HOSTILE)

    kernel.__name__ = HOSTILE
    report = oplab.check(kernel, [np.array([HOSTILE.encode()])], reference=lambda x: x, seed=0)
    explorer = views.explore(report)
    click(explorer, "Copy as a test")
    assert HOSTILE in text(explorer)
    for shown in (
        markup(explorer),
        report._repr_mimebundle_()["text/html"],
        views.html_report([report], title=HOSTILE),
    ):
        assert "<script" not in shown
    compile(views.regression_test(report), "test", "exec")


def test_closing_frees_every_widget_and_array():
    before = set(widgets.widget._instances)
    explorer = views.explore(kernels.wrong_gradient())
    click(explorer, "Gradient plots")
    array = weakref.ref(explorer.counterexample.inputs[0])
    explorer.close()
    gc.collect()
    assert set(widgets.widget._instances) <= before
    assert array() is None


def test_a_report_that_passed_has_nothing_to_explore():
    with pytest.raises(oplab.DefinitionError, match="did not fail"):
        views.explore(oplab.check(np.tanh, [np.float32([1])], reference=np.tanh))
