"""The pictures of the README and of docs/explorer.md, most of them from the bundled notebooks as they are."""

from pathlib import Path

from playwright.sync_api import expect

NOTEBOOKS = Path(__file__).resolve().parents[2] / "notebooks"
PASS = """
import numpy as np, oplab
def softmax_numpy(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)
x = 3 * np.random.default_rng(0).standard_normal((64, 100), dtype=np.float32)
oplab.verify(softmax_numpy, [x], reference=softmax_numpy, vary=())
"""


def scenes(lab):
    lab.run_notebook(NOTEBOOKS / "tour.ipynb")
    explorer = lab.cells.locator(".oplab-panel")
    expect(explorer).to_contain_text("88.0 passes")
    explorer.evaluate("panel => panel.style.width = '760px'")  # the width of a README
    yield "explorer", explorer

    lab.set_theme("dark")
    explorer.evaluate("panel => panel.style.width = ''")
    explorer.get_by_role("button", name="First").click()
    expect(explorer.locator(".oplab-line")).to_contain_text("steps[0]")
    yield "explorer-first-step", explorer

    lab.set_theme("light")
    lab.run_notebook(NOTEBOOKS / "wrong-gradient.ipynb")
    plots = lab.cells.locator(".oplab-panel", has_text="Gradient of gelu")
    expect(plots).to_contain_text("Error against step size")
    yield "gradients", plots

    lab.clear()
    report = lab.run(PASS).locator(".oplab-report")
    report.evaluate("report => report.style.width = '730px'")
    yield "pass", report
