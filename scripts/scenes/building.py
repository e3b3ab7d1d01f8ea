"""The pictures of docs/builder.md, docs/graph-view.md and docs/models.md."""

from pathlib import Path

from playwright.sync_api import expect

SETUP = """
import numpy as np, oplab
from oplab import ops, views

def attend(x, w):
    powers = ops.exp(ops.linear(x, w))
    return powers / ops.sum(powers, axis=1, keepdims=True)

workspace = oplab.Workspace({"x": np.float32([[0.5, -1], [90, 30]]), "w": np.float32([[1, 0.5], [-1, 2]])})
graph = oplab.trace(attend, workspace["x"], workspace["w"], outputs="y")
"""


def press(panel, name):
    panel.get_by_role("button", name=name, exact=True).click()


def scenes(lab):
    lab.run(SETUP)
    builder = lab.run("views.operator_builder('linear')").locator(".oplab-panel")
    press(builder, "Append")
    expect(builder.locator("g.forward")).to_have_count(1)
    builder.get_by_placeholder("Search operators").fill("softmax")
    expect(builder.locator(".oplab-catalogue option").first).to_have_text("softmax")
    builder.locator(".oplab-catalogue option").first.click()
    expect(builder.locator(".oplab-operator")).to_contain_text("softmax(x")
    press(builder, "Append")
    expect(builder.locator("g.forward")).to_have_count(2)
    yield "builder", builder

    view = lab.run("views.graph_view(graph, workspace)").locator(".oplab-panel")
    press(view, "First NaN")
    expect(view.locator(".oplab-line")).to_contain_text("isnan")
    yield "graph-view", view

    lab.run(f"import sys, torch\nsys.path.insert(0, {str(Path(__file__).resolve().parents[2])!r})")
    lab.run("from tests.models.networks import GPT\ntokens = torch.arange(8)[None]")
    view = lab.run("gpt = oplab.trace(GPT(12, 64, 4, 100, 16).eval(), tokens)\ngpt").locator(".oplab-panel")
    view.locator("g.folded", has_text="blocks.7").click()
    expect(view.locator(".oplab-inspector")).to_contain_text("Unfold")
    yield "model", view

    lab.set_theme("dark")
    lab.run("stable = oplab.trace(lambda x, w: ops.softmax(ops.linear(x, w)), workspace['x'], workspace['w'])")
    view = lab.run("views.graph_view(stable)").locator(".oplab-panel")
    press(view, "Gradient")
    expect(view.locator("g.backward").first).to_be_visible()
    view.locator("g.forward", has_text="linear").click()
    expect(view.locator("g.kin").first).to_be_visible()
    yield "graph-gradient", view
