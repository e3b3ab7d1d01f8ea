"""The numbers behind the picture of a pass."""

import json
import pickle

import numpy as np
import pytest

import oplab
from oplab.checker.model.blocks import Blocks


def identity(x):
    return x + 0


@pytest.mark.parametrize("shape", [(), (5000,), (7, 300), (3, 50, 130), (100, 1)])
def test_each_block_gives_its_highest_score(shape):
    scores, blocks = np.random.default_rng(0).random(shape), Blocks.of(shape, (24, 64))
    places = blocks.worst(lambda band: scores.reshape(blocks.matrix)[band])
    assert np.array_equal(scores.flat[places], blocks.largest(np.arange(scores.size), scores.ravel()))


@pytest.mark.parametrize("shape", [(40, 50), (300, 500), (1100, 1000)], ids=["whole", "sampled", "on its device"])
def test_the_one_element_that_nearly_fails_is_found_by_position_and_by_magnitude(shape):
    x = np.random.default_rng(0).uniform(1, 2, shape).astype(np.float32)
    x[33, 44] = 100

    def nearly_wrong(x):
        return np.where(x == 100, x + np.float32(2**-14), x)  # 8 ulps

    report = oplab.verify(nearly_wrong, oplab.Example(x), reference=identity, isolate=False)
    (margin,) = report.margins["forward"]
    assert (margin["label"], margin["shape"], margin["index"]) == ("output", list(shape), [33, 44])
    assert 0.2 < margin["worst"] < 1
    rows, columns = margin["block"]
    assert np.argwhere(np.array(margin["by_position"], float) > 0).tolist() == [[33 // rows, 44 // columns]]
    assert [(low, high) for low, high, _, _, worst in margin["by_magnitude"] if worst] == [(64, 128)]
    assert len(pickle.dumps(report)) < 30_000


def test_a_share_is_of_the_users_own_tolerance_if_there_is_one():
    report = oplab.verify(lambda x: x + np.float32(0.25), [np.float32([1, 2])], reference=identity, atol=1, vary=())
    assert report.margins["forward"][0]["worst"] == 0.25


def test_drawn_examples_give_a_picture_of_some_size_for_each_part():
    def backward(grad, y, inputs):
        return (grad * (1 - y * y),)

    report = oplab.verify(np.tanh, [oplab.floats("n d")], reference=np.tanh, backward=backward, seed=0, examples=100)
    assert [each["label"] for part in report.margins.values() for each in part] == ["output", "gradient of x"]
    for (margin,) in json.loads(json.dumps(report.margins)).values():
        assert margin["elements"] == np.prod(margin["shape"]) >= 256
        assert 0 < margin["worst"] < 0.5
