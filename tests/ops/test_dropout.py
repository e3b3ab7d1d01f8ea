import numpy as np
import pytest

import oplab
from oplab import InputError, ops

N = 1 << 18
LIMIT = 4.5  # Standard deviations: a sound generator exceeds it once in 150,000 tries.


def mask(seed, ratio=0.5, size=N):
    return ops.dropout(np.ones(size, "float32"), seed, ratio=ratio)[1]


def deviations(hits, chance):
    return abs(hits.mean() - chance) / np.sqrt(chance * (1 - chance) / hits.size)


@pytest.mark.parametrize("ratio", [0.001, 0.1, 0.5, 0.75, 0.999])
def test_keep_rate(ratio):
    assert max(deviations(mask(seed, ratio), 1 - ratio) for seed in range(4)) < LIMIT


def test_elements_are_independent_of_their_neighbours():
    kept = mask(3)
    lags = [*range(1, 17), *(2**power for power in range(5, 17))]
    assert max(deviations(kept[lag:] == kept[:-lag], 0.5) for lag in lags) < LIMIT


def test_every_pattern_of_eight_is_as_likely():
    counts = np.bincount(np.packbits(mask(5)), minlength=256)
    chi_square = ((counts - counts.mean()) ** 2 / counts.mean()).sum()
    assert abs(chi_square - 255) / np.sqrt(2 * 255) < LIMIT


@pytest.mark.parametrize("other", [1, 2, -1, 2**32, 2**62])
def test_seeds_give_unrelated_masks_even_when_shifted(other):
    first, second = mask(0), mask(other)
    assert max(deviations(first == np.roll(second, shift), 0.5) for shift in range(-2, 3)) < LIMIT


def test_one_element_is_fair_over_consecutive_seeds():
    assert deviations(np.array([mask(seed, size=1) for seed in range(2000)]), 0.5) < LIMIT


def test_the_mask_depends_on_position_in_c_order_alone():
    x = np.ones((6, 50))
    for variant in (x, np.asfortranarray(x), x.astype("float16"), x.astype("bfloat16")):
        np.testing.assert_array_equal(ops.dropout(variant, 9)[1].ravel(), mask(9, size=300))


def test_kept_values_are_scaled_and_dropped_ones_multiplied_by_zero():
    x = np.tile(np.float32([3, -3, np.inf, np.nan]), 20)
    y, kept = ops.dropout(x, 1, ratio=0.75)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(y, x * kept * 4, strict=True)
    assert np.signbit(y[1::4]).all()


@pytest.mark.parametrize(
    ("attrs", "keeps"), [({"ratio": 0}, True), ({"ratio": 1}, False), ({"ratio": 1, "training": False}, True)]
)
def test_the_ends_of_the_range(attrs, keeps):
    x = np.float32([1, np.inf, np.nan])
    y, kept = ops.dropout(x, **attrs)
    np.testing.assert_array_equal(y, x if keeps else 0)
    np.testing.assert_array_equal(kept, keeps)
    (gradient,) = oplab.vjp(lambda x: ops.dropout(x, **attrs)[0], x)[1](np.ones_like(x))
    np.testing.assert_array_equal(gradient, float(keeps))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("ratio", [-0.1, 1.01, np.nan, "0.5", None])
def test_a_ratio_outside_the_range_is_refused(ratio, training):
    with pytest.raises(InputError, match=r"dropout: ratio is .*\[0, 1\]"):
        ops.dropout(np.ones(2), ratio=ratio, training=training)


def test_a_ratio_in_the_place_of_the_seed_is_explained():
    with pytest.raises(InputError, match="ratio by name"):
        ops.dropout(np.ones(2), 0.5)
