import importlib.util
import json
import re
from pathlib import Path

import numpy as np
import pytest

import oplab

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

    expect(explorer.get_by_label("x[0, 0] =")).to_have_value("89.0")
    explorer.get_by_label("x[0, 0] =").fill("")
    lab.page.keyboard.type("100.25\n")  # as fast as keys can come, and on the repair that a later cell has made
    expect(explorer.get_by_role("status")).to_have_text("PASS softmax with this edit")
    expect(tensor(explorer, "x")).to_contain_text("100.25")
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


TORCH = """
import torch
class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x
    @staticmethod
    def backward(ctx, grad):
        return grad * 2 * ctx.saved_tensors[0].clamp(max=LIMIT)
def check():
    return oplab.check(Square, oplab.Example(torch.tensor([9.0])), reference=lambda x: x * x, isolate=False)
"""
JAX = """
import jax.numpy as jnp
def square(x):
    return x * jnp.minimum(x, LIMIT)
def check():
    return oplab.check(square, oplab.Example(jnp.array([9.0])), reference=lambda x: x * x, order=0, isolate=False)
"""
CUDA = """
from numba import cuda
@cuda.jit
def square(x, y):
    y[cuda.grid(1)] = x[cuda.grid(1)] * min(x[cuda.grid(1)], LIMIT)
def check():
    keywords = dict(out="n", launch=(1, 1), device="cuda-sim", isolate=False)
    return oplab.check(square, [oplab.floats("n", low=9, high=9)], sizes={"n": 1}, reference=np.square, **keywords)
"""


@pytest.mark.parametrize(
    ("library", "source", "by_hand", "in_the_test"),
    [
        ("torch", TORCH, "gradient of x[0]", "torch.tensor([9.0]"),
        ("jax", JAX, "120.0 where the reference has 400.0", "jnp.asarray("),
        ("numba_cuda", CUDA, "120.0 where the reference has 400.0", "device='cuda-sim'"),
    ],
    ids=["torch", "jax", "cuda-sim"],
)
def test_a_frameworks_kernel_is_edited_repaired_and_copied(lab, library, source, by_hand, in_the_test):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    output = lab.run(f"import numpy as np, oplab\n{source.replace('LIMIT', '6')}\ncheck()")
    status, box = output.get_by_role("status"), output.get_by_label("x[0] =")
    for value, words in (("5", "PASS"), ("20", by_hand)):
        box.fill(value)
        box.press("Enter")
        expect(status).to_contain_text(words)
    lab.run(source.replace("LIMIT", "99"))
    button(output, "Run with this value").click()
    expect(status).to_contain_text("PASS")
    expect(tensor(output, "x")).to_contain_text("20.0")
    button(output, "Copy as a test").click()
    expect(output.locator(".oplab-code").first).to_contain_text(in_the_test)


def test_a_saved_file_opens_by_double_click_and_outlives_its_kernel_as_a_static_copy(lab):
    name = 'it\'s "saved".oplab'
    found = oplab.check(np.sin, [np.float32([1])], reference=lambda x: np.cos(x), isolate=False).counterexample
    found.replay = f"open('ran', 'w')\n{found.replay}"
    found.save(lab.folder / name)
    lab.double_click(name)
    lab.wait_for_kernel(f"{name}.ipynb")
    explorer = lab.cells.locator(".oplab-panel")
    expect(explorer.get_by_label("kernel")).to_have_value("np.sin")
    button(explorer, "Put it in the box").click()
    expect(explorer.get_by_label("reference")).to_have_value("lambda x: np.cos(x)")
    explorer.get_by_label("reference").press("Enter")
    expect(explorer.get_by_role("status")).to_contain_text("FAIL sin on the smallest example")
    assert not (lab.folder / "ran").exists()

    with lab.page.expect_response(lambda response: response.request.method == "PUT" and "/contents/" in response.url):
        explorer.get_by_label("x[0] =").press("ControlOrMeta+s")
    assert json.loads((lab.folder / f"{name}.ipynb").read_text())["cells"][0]["outputs"]
    assert list(lab.folder.rglob("it*.oplab")) == [lab.folder / name]

    lab.reopen_on_a_new_kernel(f"{name}.ipynb")
    expect(lab.cells.first).to_contain_text(re.compile("A static copy.*FAIL sin", re.DOTALL))
    expect(lab.cells.first).not_to_contain_text("model not found")


def test_ctrl_s_saves_from_a_text_box_of_ipywidgets_too(lab):
    output = lab.run(
        "import ipywidgets\nfrom oplab.views.base import Panel\n"
        "(panel := Panel()).lay_out(ipywidgets.Text())\nipywidgets.VBox([panel])"
    )
    expect(output.locator(".oplab-surface").first).to_be_attached()
    with lab.page.expect_request(lambda request: request.method == "PUT" and "/contents/" in request.url) as saving:
        output.get_by_role("textbox").press("ControlOrMeta+s")
    assert "scratch.ipynb" in saving.value.url
