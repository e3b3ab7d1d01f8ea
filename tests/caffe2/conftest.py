import numpy as np
import pytest

from oplab.caffe2 import backward, table
from oplab.caffe2.python import core, hypothesis_test_util, workspace


@pytest.fixture(autouse=True)
def _clean_facade():
    """Rows and gradients that a test plants end with it."""
    entries = dict(table.entries())
    workspace.ResetWorkspace()
    yield
    table.entries().clear()
    table.entries().update(entries)
    backward.REGISTERED.clear()
    workspace.ResetWorkspace()


@pytest.fixture
def case():
    return hypothesis_test_util.HypothesisTestCase()


@pytest.fixture
def run():
    def run(kind, inputs, outputs=1, **arguments):
        names = [f"in{at}" for at in range(len(inputs))], [f"out{at}" for at in range(outputs)]
        op = core.CreateOperator(kind, *names, **arguments)
        return hypothesis_test_util.runOpOnInput(hypothesis_test_util.cpu_do, op, list(map(np.asarray, inputs)))

    return run
