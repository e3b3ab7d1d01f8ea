"""The base class of Caffe2's tests."""

from __future__ import annotations

import tempfile
import unittest
from pathlib import Path

import numpy as np

from oplab.caffe2.errors import missing_names
from oplab.caffe2.python import workspace
from oplab.caffe2.workspaces import Workspace

__all__ = ["TestCase", "rand_array"]
__getattr__ = missing_names(__name__)


def rand_array(*dims: int) -> np.ndarray:
    """Uniform in [-0.5, 0.5), from the global generator, which Caffe2's tests seed."""
    return np.asarray(np.random.rand(*dims) - 0.5, np.float32)  # noqa: NPY002


class TestCase(unittest.TestCase):
    """Each test starts with the current workspace empty, and has another in `self.ws`."""

    assertEquals = unittest.TestCase.assertEqual  # Caffe2's tests use this name, which Python 3.12 dropped.

    def setUp(self) -> None:
        self.ws = Workspace()
        workspace.ResetWorkspace()

    def tearDown(self) -> None:
        workspace.ResetWorkspace()

    def make_tempdir(self) -> Path:
        return Path(self.enterContext(tempfile.TemporaryDirectory()))
