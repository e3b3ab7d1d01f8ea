import re
from xml.etree import ElementTree

import pytest

pytestmark = pytest.mark.browser
expect = pytest.importorskip("playwright.sync_api").expect

SETUP = """
import numpy as np, oplab
from oplab import ops, views

def naive(x):
    powers = ops.exp(x)
    return powers / ops.sum(powers, 1, keepdims=True)

workspace = oplab.Workspace({"x": np.float32([[1, 2], [100, 0]]), "other": np.int32([41, 42])})
graph = oplab.trace(naive, workspace["x"], outputs="y")
"""


def node(output, name):
    return output.locator("g.node").filter(has=output.page.get_by_text(name, exact=True))


def press(output, name):
    output.get_by_role("button", name=name, exact=True).click()


def test_step_inspect_find_the_nan_and_see_the_gradient(lab):
    output = lab.run(SETUP + "views.graph_view(graph, workspace)")
    side = output.locator(".oplab-inspector")
    expect(output.locator("g.edge").filter(has_text="float32[2, 1]")).to_have_count(1)
    press(output, "Step")
    expect(output.locator("g.selected")).to_contain_text("exp")
    expect(output.locator("[data-name=exp] td").nth(2)).to_have_text("inf")
    output.get_by_role("application").press("ArrowDown")
    expect(side).to_contain_text("axis=1, keepdims=True")
    expect(output.get_by_text("2 of 3")).to_be_visible()
    press(side, "other")
    expect(output.locator(".oplab-tensor[data-name=other]")).to_contain_text("42")

    press(output, "First NaN")
    expect(node(output, "divide").locator(".badge")).to_have_text("NaN")
    press(output, "Time")
    expect(side).to_contain_text("% of a run")
    expect(output.locator(".oplab-line")).to_contain_text("workspace.profile(graph)")

    press(output, "Gradient")
    expect(output.locator("g.backward").first).to_be_attached()
    press(output, "Fit")
    output.locator("g.saved", has_text="exp").first.click()
    expect(output.locator("g.forward.selected")).to_contain_text("exp")
    expect(output.locator("g.kin")).to_contain_text(["gradient of exp"])
    find = output.get_by_placeholder("Go to a node by name")
    for _ in range(2):
        find.fill("sum")
        find.press("Enter")
        expect(find).to_have_value("")
        expect(output.locator("g.selected")).to_contain_text("sum")
        press(output, "Back")
        expect(output.locator("g.selected")).to_contain_text("exp")
    find.fill("divid")
    find.press("Enter")
    expect(output.get_by_role("alert")).to_contain_text("did you mean 'divide'")


def test_pan_zoom_and_save_a_displayed_graph_with_hostile_names(lab):
    name = '<script>a"];b->c'
    output = lab.run(SETUP + f"graph.node('sum').name = {name!r}\ngraph")
    target = node(output, name)
    target.click()
    expect(output.locator(".oplab-inspector b")).to_have_text(name)
    start = target.bounding_box()
    press(output, "Zoom in")
    zoomed = target.bounding_box()
    assert zoomed["width"] == pytest.approx(1.25 * start["width"], rel=0.02)
    lab.page.mouse.move(zoomed["x"] - 40, zoomed["y"])
    lab.page.mouse.down()
    lab.page.mouse.move(zoomed["x"] + 10, zoomed["y"], steps=2)
    lab.page.mouse.up()
    assert target.bounding_box()["x"] == pytest.approx(zoomed["x"] + 50, abs=1)

    with lab.page.expect_download() as download:
        press(output, "Save SVG")
    assert download.value.suggested_filename == "naive.svg"
    assert name in ElementTree.parse(download.value.path()).getroot().itertext()
    press(output, "Draw inputs")
    expect(output.locator(".oplab-tensor")).to_have_count(2)


def test_a_pattern_a_rewrite_and_its_check(lab):
    wrong = "oplab.rewrite.Rewrite(naive, lambda x: ops.softmax(x, 0))"
    output = lab.run(SETUP + f"views.graph_view(graph, pattern=naive, rewrite={wrong})")
    expect(output.locator("g.removed")).to_have_count(3)
    expect(output.locator("g.added")).to_contain_text(["softmax"])
    press(output, "Check")
    expect(output.locator("g.faulty .badge")).to_have_text("fails")
    expect(output.get_by_role("status").filter(has_text=re.compile("FAIL.*first at softmax"))).to_be_visible()
    expect(output.locator(".oplab-evidence .oplab-tensor").first).to_be_visible()
    press(output, "Restore inputs")
    press(output, "Graph")
    expect(output.locator("g.matched")).to_have_count(3)


def test_a_module_unfolds_and_folds(lab):
    grouping = "for name in ('exp', 'sum'): graph.node(name).annotations['module'] = 'powers'"
    output = lab.run(f"{SETUP}{grouping}\ngraph")
    output.locator("g.cluster text").dblclick()
    expect(output.locator("g.folded.selected")).to_contain_text("powers")
    output.get_by_role("application").press("Enter")
    expect(node(output, "exp")).to_be_visible()
    press(output, "Fold")
    expect(output.locator("g.folded")).to_have_count(1)


def test_a_workspace_shows_the_blob_that_is_clicked(lab):
    output = lab.run(SETUP + "workspace")
    press(output, "other")
    expect(output.locator(".oplab-tensor td")).to_have_text(["41", "42"])
