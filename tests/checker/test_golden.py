from pathlib import Path

import numpy as np
import pytest

import oplab
from oplab import verify_golden

SAMPLE = Path(__file__).parents[1] / "samples" / "golden-v1.oplab"
INPUTS = [oplab.floats("n", low=-2, high=2)]


def cube(x):
    return x**3


def cube_backward(grad, y, inputs):
    return (3 * inputs[0] ** 2 * grad,)


def test_the_sample_still_holds():
    report = verify_golden(SAMPLE, cube, INPUTS, backward=cube_backward, record=False)
    assert (report.passed, report.examples) == (True, 5)


@pytest.mark.parametrize(
    ("forward", "backward", "message"),
    [
        (lambda x: cube(x) * np.float32(1.001), cube_backward, "forward: 8.008 where golden-v1.oplab has 8.0"),
        (lambda x: cube(x)[:, None], cube_backward, r"output is float32\[\d+, 1\]"),
        (lambda x: cube(x).astype(float), cube_backward, "float64"),
        (lambda x: (cube(x), x + 1), cube_backward, "2 output"),
        (lambda x: 1 // 0, cube_backward, "ZeroDivisionError"),
        (cube, lambda grad, y, inputs: (2 * inputs[0] ** 2 * grad,), "backward: gradient of x"),
        (cube, lambda grad, y, inputs: (None,), "gradient of x is None"),
    ],
)
def test_a_change_is_a_counterexample(forward, backward, message):
    with pytest.raises(AssertionError, match=message) as caught:
        verify_golden(SAMPLE, forward, INPUTS, backward=backward, record=False)
    assert caught.value.counterexample.inputs[0].dtype == np.float32


def test_tolerances():
    verify_golden(SAMPLE, lambda x: x * x * x, INPUTS, backward=cube_backward, record=False)
    verify_golden(
        SAMPLE,
        lambda x: cube(x) * np.float32(1.001),
        INPUTS,
        backward=cube_backward,
        rtol=0.01,
        atol=1e-30,
        record=False,
    )
    with pytest.raises(oplab.DefinitionError, match="holds gradients too"):
        verify_golden(SAMPLE, cube, INPUTS, record=False)


def test_recording_is_asked_for_and_refused_for_a_wrong_kernel(tmp_path, monkeypatch):
    path = tmp_path / "goldens" / "cube.oplab"
    monkeypatch.delenv("OPLAB_RECORD_GOLDENS", raising=False)
    with pytest.raises(FileNotFoundError, match="record=True"):
        verify_golden(path, cube, INPUTS)
    monkeypatch.setenv("OPLAB_RECORD_GOLDENS", "1")
    assert verify_golden(path, cube, [np.float32([1, 2])]).examples == 1
    recorded = path.read_bytes()
    with pytest.raises(AssertionError, match="reference"):
        verify_golden(path, np.square, [np.float32([1, 2])], reference=cube)
    assert path.read_bytes() == recorded


def test_operators_and_kernels_that_write(tmp_path):
    path = tmp_path / "golden.oplab"
    assert verify_golden(path, oplab.ops.transpose, record=True, examples=5, seed=0).examples == 5
    verify_golden(path, lambda x, out: np.negative(x, out=out), INPUTS, out="n", record=True, examples=5, seed=0)
    with pytest.raises(AssertionError, match="golden"):
        verify_golden(path, lambda x, out: np.positive(x, out=out), INPUTS, out="n", record=False)
