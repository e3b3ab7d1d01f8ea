import importlib.util
import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
NOTEBOOKS = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
# What the prose promises, in order. A check that fails, or a shell command that does, raises nothing by itself.
STORIES = {
    "tour": [
        "True",
        "FAIL  softmax",
        "[[89.0]]",
        "88.0 passes",
        "'pass'",
        "PASS  softmax",
        "def test_",
        "the test passed",
    ],
    "wrong-gradient": ["FAIL  gelu, backward", "status='wrong'", "PASS  gelu", "'subgradient'", "FAIL  row_max", "tie"],
    "write-an-operator": [
        "True",
        "FAIL  standardize, forward",
        "x is large",
        "PASS",
        "forward and backward",
        "builder",
    ],
    "graphs": ["<Graph loss", "array(0.02", "PASS  loss", "fail, first at my_layer", "10000 nodes"],
    "classifier": ["it knows nothing yet", "linear_relu(x, w1, b1)", "fell from 0.693 to 0.0", "total"],
    "networks": ["<Graph convnet", "step 40: loss 0.", "<Graph block", "[ True  True  True  True False False"],
    "pytorch": ["True", "FAIL  RMSNorm, backward", "x is small", "PASS  RepairedRMSNorm"],
    "triton": ["PASS  rms_norm", "FAIL  rms_norm", "x.shape[1] is 3; 2 passes", "pass", "39 variations"],
    "locate": ["FAIL  7.norm (RMSNorm), forward", "('7.norm', 'pass')", "PASS  Sequential", "PASS  Sequential"],
    "missing-barrier": [
        "FAIL  row_sum",
        "partial[1]",
        "no cuda.syncthreads()",
        "gives [0.]",
        "'pass'",
        "PASS",
        "simulated",
    ],
    "red-to-green": ["1 failed", "FAIL  row_sum", "d is 17; 16 passes", "'pass'", "1 passed"],
}


def shown_text(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    return "\n".join(output.get("text") or output.get("data", {}).get("text/plain", "") for output in outputs)


def widget_states(notebook):
    saved = notebook.metadata.get("widgets", {}).values()
    return [widget["state"] for each in saved for widget in each["state"].values()]


@NOTEBOOKS
def test_it_is_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    assert "widgets" not in notebook.metadata
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)


@NOTEBOOKS
def test_its_links_lead_to_notebooks(path):
    links = re.findall(r"\]\(([\w-]+\.ipynb)\)", path.read_text(encoding="utf-8"))
    assert [link for link in links if not (FOLDER / link).exists()] == []


def test_the_tour_points_to_all_the_others():
    tour = (FOLDER / "tour.ipynb").read_text(encoding="utf-8")
    assert [path.name for path in FOLDER.glob("*.ipynb") if f"]({path.name})" not in tour] == ["tour.ipynb"]


@NOTEBOOKS
def test_it_runs_and_tells_its_story(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    for module in notebook.metadata.get("oplab", {}).get("requires", ()):
        if not importlib.util.find_spec(module):
            pytest.skip(f"{path.name} needs {module}")
    # A `python3` kernel that the user has installed would be some other interpreter.
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path / "jupyter"))
    monkeypatch.delenv("OPLAB_PROFILE", raising=False)  # The stories are those that a user sees.
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    NotebookClient(notebook, timeout=600, startup_timeout=120, resources={"metadata": {"path": tmp_path}}).execute()
    # A widget shows its errors, and a drawing that was given up, in place of raising them.
    for state in widget_states(notebook):
        assert 'role="alert"' not in state.get("html", "")
        assert state.get("svg", "").startswith("<svg") or not state.get("svg")
    rest = shown_text(notebook)
    for words in STORIES.get(path.stem, ()):
        assert words in rest
        rest = rest.partition(words)[2]
