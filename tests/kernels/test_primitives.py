import os
import subprocess
import sys

import numpy as np
import pytest
from oplab_kernels import scalars
from oplab_kernels.cpu import elementwise

special = pytest.importorskip("scipy.special")

EVERY_MAGNITUDE = np.arange(0, 2**32, 4099, dtype=np.uint64).astype(np.uint32).view(np.float32)
FLOATS = np.concatenate([EVERY_MAGNITUDE, np.float32([np.inf, -np.inf]), np.linspace(-105, 90, 10**5, dtype="float32")])


@pytest.mark.parametrize(
    ("name", "exact", "low", "high", "ulps"),
    [
        ("exp", np.exp, -np.inf, np.inf, 1.5),
        ("decay", np.exp, -np.inf, 0, 1.5),
        ("expm1", np.expm1, -np.inf, np.inf, 4),
        ("log1p_of_fraction", np.log1p, 0, 1, 3),
        ("erf", special.erf, -np.inf, np.inf, 3),
        ("erfc", special.erfc, -np.inf, 1, 6),
        ("erfc", special.erfc, 1, np.inf, 70),  # Here one ulp in x moves the result by up to 200.
        ("sigmoid", special.expit, -np.inf, np.inf, 3),
        ("softplus", lambda x: np.logaddexp(0, x), -np.inf, np.inf, 4),
    ],
)
def test_float32_maths_is_accurate_over_the_whole_range(name, exact, low, high, ulps):
    with np.errstate(all="ignore"):
        x = FLOATS[~((low > FLOATS) | (high < FLOATS))]
        found, wanted = np.empty_like(x), exact(x.astype("float64"))
        elementwise.apply(name, found, (x,))
        rounded = wanted.astype("float32")
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    assert (abs(found[finite] - wanted[finite]) / np.spacing(abs(rounded[finite]))).max() <= ulps


def test_the_generator_is_splitmix64():
    # The published first outputs for the state 0, which is what the seed 0 scrambles to.
    published = np.uint64([0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F])
    found = scalars.random_bits(np.uint64([0]), np.arange(3, dtype=np.uint64))
    np.testing.assert_array_equal(found, published >> np.uint64(11))


def test_a_second_process_loads_templated_kernels_from_the_cache(tmp_path):
    script = """
import numpy as np
from oplab_kernels.cpu import elementwise
for name in ("relu", "softsign"):
    elementwise.apply(name, out := np.empty(1), (np.float64([3]),))
    print(out[0], sum(elementwise._loop_for(name, 1).stats.cache_hits.values()))
"""
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}
    for hits in "01":
        printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True, timeout=120)
        assert printed.split() == ["3.0", hits, "0.75", hits]
