import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import oplab
from oplab import views
from tests.views import kernels


def run_python(code):
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=300, cwd=Path(__file__).parents[2]
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def passed():
    return oplab.check(np.tanh, [oplab.floats("n")], reference=np.tanh, seed=0, examples=40)


@pytest.fixture(scope="module")
def inconclusive():
    return oplab.check(np.tanh, [oplab.floats("n")], seed=0, examples=20)


def test_a_pass_shows_what_it_is_worth(passed):
    shown = passed._repr_mimebundle_()["text/html"]
    for words in (">PASS<", f"{passed.resolution['forward']:.1e}", "would have been caught", ">float32<"):
        assert words in shown


def test_a_pass_has_its_picture_in_a_notebook_and_on_the_page(passed, inconclusive):
    (margin,) = passed.margins["forward"]
    for shown in (passed._repr_mimebundle_()["text/html"], views.html_report([passed])):
        for words in ("by position", "by magnitude", f"<b>{margin['worst']:.2g}</b> of its allowance"):
            assert words in shown
    assert "by magnitude" not in inconclusive._repr_mimebundle_()["text/html"]


def test_the_page_opens_every_tensor_at_the_wrong_element():
    def row_sum(x):
        return x.sum(1) + (np.arange(len(x)) == 25)

    report = oplab.check(row_sum, oplab.Example(np.ones((40, 30), "f")), reference=lambda x: x.sum(1))
    assert re.findall(r"around (\[.*?\])", views.html_report([report])) == ["[25, 0]", "[25]", "[25]", "[25]"]


def test_an_inconclusive_report_does_not_look_like_a_pass(inconclusive):
    shown = inconclusive._repr_mimebundle_()["text/html"]
    assert ">INCONCLUSIVE<" in shown
    assert "pass reference= or backward=" in shown
    assert ">PASS<" not in shown


def test_the_page_is_self_contained_and_puts_failures_first(passed, inconclusive):
    page = views.html_report([passed, inconclusive, kernels.wrong_gradient(), kernels.overflow().counterexample])
    assert "2 fail, 1 inconclusive, 1 pass" in page
    assert re.findall(r"<section.*?oplab-badge[^>]*>(\w+)", page) == ["FAIL", "FAIL", "INCONCLUSIVE", "PASS"]
    assert page.count("<svg") == 5
    assert "<script" not in page
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:src|href)="([^"]*)', page))


def test_a_saved_gradient_is_plotted_without_its_kernel(tmp_path):
    kernels.wrong_gradient().counterexample.save(tmp_path / "found.oplab")
    page = views.html_report([oplab.load(tmp_path / "found.oplab")])
    assert page.count("<svg") == 1
    assert "need the kernel" in page


def test_a_kernel_that_breaks_later_costs_the_plots_and_not_the_page():
    backwards = [kernels.tanh_backward]
    report = oplab.check(np.tanh, [np.float32([1])], backward=lambda grad, y, inputs: backwards[0](grad, y, inputs))
    backwards.clear()
    page = views.html_report([report])
    assert "could not be drawn" in page
    assert "where the slope is" in page


def test_a_page_of_no_reports_says_so_and_other_things_are_refused():
    assert "No check was run." in views.html_report([])
    with pytest.raises(oplab.DefinitionError, match="got str"):
        views.html_report(["found.oplab"])


def test_headless_use_loads_no_notebook_module_and_no_pyplot():
    printed = run_python("""
import sys, oplab.views
from tests.views import kernels
print([name for name in ("matplotlib", "PIL", "ipywidgets") if name in sys.modules])
report = kernels.wrong_gradient()
oplab.views.html_report([report]), oplab.views.gradient_figures(report)
print([name for name in ("matplotlib.pyplot", "IPython", "ipywidgets", "anywidget") if name in sys.modules])
sys.modules["ipywidgets"] = None
print(list(report._repr_mimebundle_()))
""")
    assert printed.splitlines() == ["[]", "[]", "['text/plain']"]
