import re
from pathlib import Path

import pytest

expect = pytest.importorskip("playwright.sync_api", reason="playwright is not installed").expect
pytestmark = pytest.mark.browser

ROOT = Path(__file__).parents[2]
KERNELS = (Path(__file__).parent / "kernels.py").read_text()


def button(output, name):
    return output.get_by_role("button", name=re.compile(rf"^\W*{name}\W*$"))


def tensor(output, name):
    return output.locator(f".oplab-tensor[data-name='{name}']").first


def test_the_tours_explorer_is_clicked_through(lab):
    lab.run_notebook(ROOT / "notebooks" / "tour.ipynb")
    explorer = lab.cells.locator(".oplab-panel")
    caption = explorer.locator(".oplab-caption")
    expect(tensor(explorer, "got").locator(".oplab-wrong")).to_have_text("✗ nan")
    expect(explorer.locator(".oplab-trigger")).to_contain_text(re.compile("FAILS.*89.0.*PASSES.*88.0"))

    button(explorer, "First").press("Enter")  # which the notebook would take to mean "edit this cell"
    expect(caption).to_contain_text("First found")
    explorer.get_by_role("slider", name="step").press("ArrowRight")
    expect(caption).to_contain_text("Step 1 of")
    lab.page.keyboard.press("ArrowRight")  # the focus has survived the redrawing
    expect(explorer.locator(".oplab-line")).to_contain_text("report.counterexample.steps[2]")
    button(explorer, "Play").click()
    expect(caption).to_contain_text("the smallest")

    explorer.get_by_label("x[0, 0] =").fill("88.7")
    explorer.get_by_label("x[0, 0] =").press("Enter")
    expect(explorer.get_by_role("status")).to_have_text("PASS softmax with this edit")
    button(explorer, "Undo edits").click()
    expect(tensor(explorer, "x")).to_contain_text("89.0")

    button(explorer, "Rerun on a repair").click()
    button(explorer, "Rerun").click()
    expect(explorer.get_by_role("status")).to_have_text("PASS softmax on the smallest example")

    button(explorer, "Copy as a test").click()
    expect(button(explorer, "Copied")).to_be_visible()
    assert "def test_softmax_regression():" in lab.page.evaluate("navigator.clipboard.readText()")

    button(explorer, "Save as").click()
    button(explorer, "Save").click()
    expect(explorer).to_contain_text("with every step")
    assert (lab.folder / "softmax.oplab").exists()
    button(explorer, "Save").click()
    expect(explorer.get_by_role("alert")).to_contain_text("softmax.oplab exists")


def test_a_large_tensor_is_sliced_by_mouse_and_keyboard(lab):
    output = lab.run("""
import numpy as np, oplab
from oplab.checker.model.failure import Failure
x = np.arange(10**6, dtype="float32").reshape(4, 500, 500)
got = np.where(x == 654321, -1, x)
step = Failure(oplab.Example(x), "forward", "value", "<img src=x>", "output", got, x, got != x, (2, 308, 321))
oplab.Counterexample("<script>alert(1)</script>", [step])
""")
    expect(output.locator(".oplab-headline")).to_contain_text("<script>alert(1)</script>, forward: <img src=x>")
    got, expected = (tensor(output, name).locator(".oplab-cursor") for name in ("got", "expected"))
    expect(got).to_have_text("✗ -1.0")
    output.get_by_label("got, axis 0").fill("1")
    output.get_by_label("got, axis 0").press("Enter")
    expect(expected).to_have_text("404321.0")
    tensor(output, "got").locator("table").press("ArrowDown")
    expect(expected).to_have_text("404821.0")
    tensor(output, "got").locator(".oplab-heatmap").click(position={"x": 1, "y": 1})
    expect(expected).to_have_text(re.compile(r"^25\d{4}\.0$"))


def test_plain_keys_stay_in_the_widget_and_the_graph_views_styles_stay_out(lab):
    output = lab.run(f"{KERNELS}\ndisplay(oplab.trace(oplab.ops.relu, np.ones(1)), overflow())")
    expect(output.locator("g.forward")).to_be_visible()
    expect(output.locator(".oplab-caption")).to_have_css("position", "static")
    cells = lab.cells.count()
    button(output, "First").press("b")  # "insert a cell below"
    lab.page.keyboard.press("Enter")
    expect(output.locator(".oplab-caption")).to_contain_text("First found")
    assert lab.cells.count() == cells
    lab.page.keyboard.press("Shift+Enter")
    expect(lab.cells).to_have_count(cells + 1)


def test_a_gradient_entry_is_chosen_in_either_plot_or_by_keyboard(lab):
    output = lab.run(f"{KERNELS}\nview = oplab.views.gradients(wrong_gradient(), step=0)\nview")
    caption = output.locator(".oplab-caption")
    expect(output.locator(".oplab-headline")).to_contain_text(re.compile("2 wrong.*1 right"))
    output.locator("[data-act=cell] path").click(position={"x": 20, "y": 20})
    expect(caption).to_contain_text(re.compile(r"right x\[0\] at -1"))
    expect(output.locator("svg text", has_text="The function along x[0]")).to_be_visible()
    expect(output.locator(".oplab-line")).to_contain_text("view.select('x', (0,))")
    tensor(output, "x").locator("table").press("ArrowRight")
    expect(caption).to_contain_text(re.compile(r"wrong x\[1\] at 0.5"))

    lab.run("example = oplab.Example(np.float32([0.1, 2]), upstream=np.ones(2, 'f'))")
    output = lab.run("oplab.views.gradients(np.tanh, example, backward=tanh_backward)")
    expect(output.locator(".oplab-caption")).to_contain_text("x[0] at 0.1")
    scatter = output.locator("[data-act=nearest] path")
    scatter.click(position={"x": 20, "y": scatter.bounding_box()["height"] - 10})
    expect(output.locator(".oplab-caption")).to_contain_text("x[1] at 2")


def test_text_and_plots_follow_the_theme(lab):
    output = lab.run(f"{KERNELS}\noplab.views.gradients(wrong_gradient())")
    title = output.locator("svg text", has_text="Claimed against measured")
    lab.set_theme("dark")
    try:
        expect(title).to_have_css("fill", re.compile(r"rgba?\(255, 255, 255"))
    finally:
        lab.set_theme("light")
    expect(title).to_have_css("fill", re.compile(r"rgba?\(0, 0, 0"))
