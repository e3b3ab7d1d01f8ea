"""Caffe2's golden zips."""

import io
import pickle
import unittest
import zipfile
from pathlib import Path

import hypothesis
import numpy as np
import pytest

from oplab import FormatError, ops
from oplab.caffe2 import archives
from oplab.caffe2.python import core, workspace
from oplab.caffe2.python import hypothesis_test_util as hu
from oplab.caffe2.python.serialized_test import serialized_test_util as serial
from oplab.caffe2.table import Wired, generic, row

SAMPLE = Path(__file__).parents[1] / "samples" / "caffe2-golden.zip"
QUICK = hypothesis.settings(
    deadline=None, suppress_health_check=list(hypothesis.HealthCheck), database=None, phases=[hypothesis.Phase.generate]
)


@pytest.fixture
def outcome(tmp_path, monkeypatch):
    """Runs a test whose reference follows the operator, so that only the golden can object."""
    monkeypatch.setenv("OPLAB_CAFFE2_GOLDEN", str(tmp_path))
    op = core.CreateOperator("Planted", "X", "Y")

    class Test(serial.SerializedTestCase):
        @serial.given(x=hu.tensor(), **hu.gcs)
        @hypothesis.settings(QUICK)
        def test_planted(self, x, gc, dc):
            self.assertReferenceChecks(gc, op, [x + 1], lambda x: hu.runOpOnInput(gc, op, [x]))

    def outcome(function=ops.relu.__call__, gradient=Wired("ReluGradient", "O0 GO0", "GI0"), record=False):  # noqa: B008
        monkeypatch.setenv("OPLAB_RECORD_GOLDENS", str(int(record)))
        row("Planted", gradient=gradient)(lambda x: function(x))
        workspace.ResetWorkspace()
        result = unittest.TestResult()
        Test("test_planted").run(result)
        assert not result.errors, result.errors[0][1]
        return "".join(text for _, text in result.failures)

    return outcome


def test_record_and_compare(outcome, tmp_path):
    assert "there is no golden file" in outcome()
    assert not outcome(record=True)
    assert [path.name for path in tmp_path.iterdir()] == ["test_serialized.test_planted.zip"]
    assert archives.read(next(tmp_path.iterdir())).inputs[0].size > 1
    assert not outcome()
    assert not outcome(gradient=generic)
    assert "where test_serialized.test_planted.zip has" in outcome(lambda x: x * 1.01)
    assert "the gradient of Planted" in outcome(gradient=Wired("ReluGradient", "I0 GO0", "GI0"))


def test_a_zip_that_caffe2_wrote():
    golden = archives.read(SAMPLE)
    assert [op.type for op in (golden.op, *golden.grad_ops)] == ["AddPadding", "RemovePadding", "GatherPadding"]
    assert golden.inputs[0].tolist() == [[0, 3], [1, 4], [2, 5]]
    serial.compare(golden, SAMPLE.name, 0, 0)


def with_pickle(path, payload):
    member, arrays = io.BytesIO(), io.BytesIO()
    np.lib.format.write_array_header_1_0(member, {"descr": "|O", "fortran_order": False, "shape": (1,)})
    with zipfile.ZipFile(arrays, "w") as inner:
        inner.writestr("inputs.npy", member.getvalue() + payload)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("op.pb", b"")
        archive.writestr("inout.npz", arrays.getvalue())
    return path


def test_opening_a_zip_runs_no_code(tmp_path):
    class Touches:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    with pytest.raises(FormatError, match=r"names _?io\.open"):
        archives.read(with_pickle(tmp_path / "golden.zip", pickle.dumps(Touches())))
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("payload", [b"", b"\x80\x03K\x01.", pickle.dumps(np.zeros(1, "i4,O"), 3)])
def test_a_damaged_zip_is_named(tmp_path, payload):
    (tmp_path / "cut.zip").write_bytes(SAMPLE.read_bytes()[:200])
    for path in (tmp_path / "cut.zip", with_pickle(tmp_path / "odd.zip", payload)):
        with pytest.raises(FormatError, match=f"{path.name} is not a Caffe2 golden"):
            archives.read(path)
