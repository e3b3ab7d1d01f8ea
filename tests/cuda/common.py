"""What the tests of the catalogue's kernels share."""

import os

import numpy as np

from oplab.types import is_float

IS_THOROUGH = os.environ.get("OPLAB_PROFILE") == "thorough"
rng = np.random.default_rng(0)


def require_close(results, expected, device):
    assert [(each.device, each.shape) for each in results] == [(device, each.shape) for each in expected]
    for result, right in zip(map(np.asarray, results), expected, strict=True):
        if is_float(result.dtype):
            slack = {2: 1e-2, 4: 1e-5, 8: 1e-12}[result.itemsize]
            np.testing.assert_allclose(result.astype(float), right.astype(float), slack, slack)
        else:
            np.testing.assert_array_equal(result, right)


def normal(*shape):
    return rng.standard_normal(shape, "float32")
