import sys
from typing import NamedTuple

import numpy as np
import pytest

import oplab
from oplab.cli import main
from oplab.operators import registry

KERNELS = """
import numpy as np
import oplab

print("imported")

@oplab.op(oplab.floats("n"), out="n")
def softplus(x):
    return np.logaddexp(0, x)

@softplus.kernel("cpu")
def _(x):
    return np.log(1 + np.exp(x))

@oplab.op(oplab.floats("n"), out="n")
def twice(x):
    return 2 * x

@twice.kernel("cpu")
def _(x, y):
    y[:] = x + x

def repaired(x):
    return np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))

def right(x):
    return np.logaddexp(0, x)

def naive_softmax(x, y):
    y[...] = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
"""


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def oplab_command(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in a folder with `my_kernels.py`, and undoes what it imported."""
    (tmp_path / "my_kernels.py").write_text(KERNELS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(registry, "_operators", registry._operators.copy())
    monkeypatch.setenv("OPLAB_SEED", "0")

    def run(*arguments):
        try:
            status = main([str(each) for each in arguments])
        except SystemExit as stop:
            status = stop.code
        for name, module in list(sys.modules.items()):
            if str(vars(module).get("__file__") if hasattr(module, "__dict__") else "").startswith(str(tmp_path)):
                del sys.modules[name]
        return Result(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def overflow():
    def softplus(x):
        return np.log(1 + np.exp(x))

    return oplab.check(softplus, [oplab.floats("n")], reference=lambda x: np.logaddexp(0, x), seed=0).counterexample


@pytest.fixture
def saved(overflow, tmp_path):
    overflow.save(tmp_path / "saved.oplab")
    return tmp_path / "saved.oplab"
