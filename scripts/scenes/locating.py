"""The notebook on `locate`, as far as its drawing."""

import json
from pathlib import Path

from playwright.sync_api import expect


def scenes(lab):
    notebook = json.loads((Path(__file__).resolve().parents[2] / "notebooks/locate.ipynb").read_text())
    for code in ["".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code"][:3]:
        output = lab.run(code)
    view = output.locator(".oplab-panel").first
    expect(view.locator(".oplab-evidence")).to_contain_text("7.norm")
    yield "locate", view
