"""What each way in loads, in an interpreter of its own; and that imports make no circle."""

import graphlib
import subprocess
import sys

import pytest

NOTEBOOK_SIDE = {
    *("IPython", "ipykernel", "jupyter_client", "jupyter_core", "jupyter_server", "jupyterlab", "nbformat"),
    *("anywidget", "ipywidgets", "traitlets", "matplotlib", "PIL", "pygraphviz"),
}
EXTRAS = {"torch", "onnx", "jax", "dask", "distributed"}
HEADLESS = """
import numpy as np, oplab
from oplab.cli import main

softplus = lambda x: np.log(1 + np.exp(x))
report = oplab.check(softplus, [oplab.floats("n")], reference=lambda x: np.logaddexp(0, x), seed=0)
assert "89.0" in str(report)
report.counterexample.save("found.oplab")
assert main(["show", "found.oplab"]) == 0
graph = oplab.trace(oplab.ops.softmax, np.ones((2, 3), "float32"))
assert "softmax" in str(graph)
oplab.verify(graph, examples=20, seed=0)
"""


def packages_loaded_by(code, folder):
    listing = "import sys; print(*{name.partition('.')[0] for name, module in sys.modules.items() if module})"
    done = subprocess.run([sys.executable, "-c", f"{code}\n{listing}"], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_importing_loads_nothing_heavy(tmp_path):
    loaded = packages_loaded_by("import oplab", tmp_path)
    assert "oplab" in loaded
    assert not loaded & (NOTEBOOK_SIDE | EXTRAS | {"numba", "pytest"})


def test_a_headless_check_loads_nothing_of_the_notebook_side(tmp_path):
    assert not packages_loaded_by(HEADLESS, tmp_path) & (NOTEBOOK_SIDE | EXTRAS)


def test_a_headless_check_works_where_those_are_absent(tmp_path):
    absent = f"import sys; sys.modules.update(dict.fromkeys({NOTEBOOK_SIDE | EXTRAS}))"
    assert "oplab" in packages_loaded_by(absent + HEADLESS, tmp_path)


def test_no_modules_import_each_other_in_a_circle():
    """Late imports and those for annotations count. So does a package's `__init__`, which import-linter passes over."""
    graph = pytest.importorskip("grimp").build_graph("oplab", "oplab_kernels", "pytest_oplab", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    graphlib.TopologicalSorter(imports).prepare()
