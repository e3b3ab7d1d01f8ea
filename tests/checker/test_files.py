from pathlib import Path

import numpy as np
import pytest

import oplab
from oplab import floats, indices
from oplab.checker.model import settings
from oplab.formats import counterexample_pb2, files
from tests.checker.kernels import double, overflowing_softmax, softmax

SAMPLE = Path(__file__).parents[1] / "samples" / "counterexample-v1.oplab"


def gather(table, rows, scale=1):
    return scale * table[rows]


def gather_backward(grad, output, inputs, scale=1):
    table, rows = inputs
    result = np.zeros(table.shape, grad.dtype)
    np.add.at(result, rows, scale * np.ravel(grad, "K").reshape(grad.shape))
    return result, None


def find():
    inputs = [floats("n d"), indices("k", below="n")]
    return oplab.check(
        gather, inputs, reference=gather, backward=gather_backward, attrs={"scale": 2}, seed=0
    ).counterexample


@pytest.fixture(scope="module")
def found():
    return find()


def exactly(array):
    return array.dtype, array.shape, array.strides if array.size > 1 else (), array.tobytes()


def test_a_file_keeps_every_step_exactly(found, tmp_path):
    found.save(tmp_path / "found.oplab")
    loaded = oplab.load(tmp_path / "found.oplab")
    assert str(loaded) == str(found)
    for saved, step in zip(loaded.steps, found.steps, strict=True):
        assert saved.example.attrs == {"scale": 2}
        assert list(map(exactly, [*saved.inputs, *saved.example.upstream, saved.got])) == list(
            map(exactly, [*step.inputs, *step.example.upstream, step.got])
        )
    assert oplab.check(gather, loaded, reference=gather, backward=gather_backward).verdict == "fail"


def test_the_version_1_sample_opens_whole():
    loaded = oplab.load(SAMPLE)
    assert (loaded.name, loaded.failure.part, loaded.example.attrs) == ("gather", "backward", {"scale": 2})
    assert [trigger.kind for trigger in loaded.trigger] == ["layout"]
    assert loaded.example.upstream[0].flags.f_contiguous
    assert len(loaded.steps) > 1
    assert loaded.rerun(gather, reference=gather, backward=gather_backward).verdict == "fail"


def test_a_loaded_file_asks_for_the_code():
    with pytest.raises(oplab.DefinitionError, match=r"holds no code; pass it in, as in .debug\(gather\)"):
        oplab.load(SAMPLE).debug()


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda data: data[:-5], "truncated"),
        (lambda data: b"", "truncated|empty"),
        (lambda data: b"\x89PNG\r\n\x1a\n" + data, "not an oplab|not a"),
    ],
)
def test_a_bad_file_says_what_is_wrong(damage, complaint, tmp_path):
    (tmp_path / "bad.oplab").write_bytes(damage(SAMPLE.read_bytes()))
    with pytest.raises(oplab.FormatError, match=complaint):
        oplab.load(tmp_path / "bad.oplab")


def test_a_newer_file_asks_for_an_upgrade(tmp_path):
    files.write(tmp_path / "new.oplab", "counterexample", 99, counterexample_pb2.Counterexample())
    with pytest.raises(oplab.FormatError, match=r"version 99.*upgrade oplab"):
        oplab.load(tmp_path / "new.oplab")


@pytest.mark.parametrize(
    "forge",
    [
        lambda message: message.ClearField("steps"),
        lambda message: message.steps[0].got.shape.append(10**12),
        lambda message: message.steps[0].example.ClearField("roles"),
        lambda message: message.steps[0].example.ClearField("sizes"),
        lambda message: setattr(message.steps[0].position, "integer", 7),
    ],
)
def test_contents_that_disagree_are_refused(forge, tmp_path):
    message = files.load(SAMPLE, "counterexample", 1, counterexample_pb2.Counterexample())
    forge(message)
    files.write(tmp_path / "forged.oplab", "counterexample", 1, message)
    with pytest.raises(oplab.FormatError, match="damaged"):
        oplab.load(tmp_path / "forged.oplab")


def test_a_saved_failure_is_tried_first_unless_it_no_longer_fits():
    saved = oplab.check(overflowing_softmax, [floats("n d")], reference=softmax, seed=0).counterexample
    with settings.using(saved=lambda name: [settings.Saved(saved.example, lambda why_not: None)]):
        again = oplab.check(overflowing_softmax, [floats("n d")], reference=softmax, examples=1)
        assert again.counterexample.steps[0].change == "saved by an earlier run"
        assert oplab.check(overflowing_softmax, [floats("n d", low=-9, high=9)], reference=softmax, examples=20).passed
        assert oplab.check(double, [floats("n")], reference=double, examples=20).passed
