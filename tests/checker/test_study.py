import numpy as np
import pytest

import oplab
from oplab.studies import JACOBIAN_SIDE, MAP_STATUSES, study_gradient


def relu(x):
    return np.maximum(x, 0)


def row_max(x):
    return x.max(axis=1)


def tanh_backward(factor=1.0):
    return lambda grad, y, inputs: (factor * grad * (1 - y * y),)


def with_ones(values, output_shape=None):
    x = np.float32(values)
    return oplab.Example(x, upstream=np.ones(x.shape if output_shape is None else output_shape, np.float32))


def statuses(study):
    return [entry.status for entry in study.entries]


@pytest.fixture(params=[True, False], ids=["reference", "no reference"])
def study_of(request):
    """The slopes come from a float64 reference, or else from the float32 kernel itself."""
    return lambda f, example, backward: study_gradient(
        f, example, backward=backward, reference=f if request.param else None
    )


def test_a_right_gradient_is_measured_within_its_uncertainty(study_of):
    x = [-1.5, 0.25, 0.75]
    study = study_of(np.tanh, with_ones(x), tanh_backward())
    assert statuses(study) == ["right"] * 3
    for entry, value in zip(study.entries, x, strict=True):
        assert abs(entry.measured - 1 / np.cosh(value) ** 2) <= entry.uncertainty + 1e-15 < 1e-3


def test_one_percent_is_wrong(study_of):
    study = study_of(np.tanh, with_ones([-1.5, 0.25]), tanh_backward(1.01))
    assert statuses(study) == ["wrong"] * 2
    assert study.worst.label == "x[1]"
    assert study.worst.claimed / study.worst.measured == pytest.approx(1.01, rel=1e-3)


@pytest.mark.parametrize(
    ("at_zero", "status"), [(0, "subgradient"), (0.5, "subgradient"), (1, "subgradient"), (2, "wrong")]
)
def test_at_a_kink_only_what_lies_between_the_slopes_is_valid(study_of, at_zero, status):
    def backward(grad, y, inputs):
        return (grad * np.float32(np.where(inputs[0] == 0, at_zero, y > 0)),)

    assert statuses(study_of(relu, with_ones([-1, 0, 2]), backward)) == ["right", status, "right"]


def test_a_small_kink_on_a_steep_slope_is_still_a_kink(study_of):
    study = study_of(lambda x: relu(x) + 10 * x, with_ones([0]), lambda grad, y, inputs: (10 * grad,))
    assert statuses(study) == ["subgradient"]


def test_a_jump_has_no_verdict(study_of):
    study = study_of(np.floor, with_ones([1, 1.5]), lambda grad, y, inputs: (0 * grad,))
    assert statuses(study) == ["noisy", "right"]


def test_a_slope_lost_in_rounding_has_no_verdict():
    study = study_gradient(lambda x: x + np.float32(1e5), with_ones([1e-3, 2e4]), backward=lambda g, y, inputs: (g,))
    assert statuses(study) == ["noisy", "right"]


def test_a_tie_counted_twice_is_wrong_as_a_whole(study_of):
    example = with_ones([[2, 2, 1]], 1)
    twice = study_of(row_max, example, lambda grad, y, inputs: (grad[:, None] * (inputs[0] == y[:, None]),))
    assert (twice.worst.label, twice.worst.status, twice.worst.claimed) == ("x[0, 0] + x[0, 1]", "wrong", 2)
    assert twice.worst.measured == pytest.approx(1, rel=1e-3)
    assert twice.statuses("x").tolist() == [[MAP_STATUSES.index(each) for each in ("wrong", "wrong", "right")]]
    shared = study_of(row_max, example, lambda grad, y, inputs: (grad[:, None] * (inputs[0] == y[:, None]) / 2,))
    assert statuses(shared) == ["subgradient", "subgradient", "right"]


def test_a_nan_is_wrong_and_spoils_no_other_entry(study_of):
    study = study_of(lambda x: x * x, with_ones([0, 3]), lambda grad, y, inputs: (2 * grad * y / inputs[0],))
    assert statuses(study) == ["wrong", "right"]
    assert np.isnan(study.worst.claimed)


def test_the_one_wrong_entry_of_a_large_example_is_found_and_others_are_judged_on_demand():
    def backward(grad, y, inputs):
        gradient = grad * (1 - y * y)
        gradient[77, 5] *= 2
        return (gradient,)

    x = np.random.default_rng(0).normal(size=(100, 100))
    study = study_gradient(np.tanh, with_ones(x), backward=backward, reference=np.tanh)
    alone, tally = len(study.entries), study.tally()
    assert (study.worst.label, study.worst.status) == ("x[77, 5]", "wrong")
    assert alone < 20
    assert (tally["wrong"], tally["not wrong"] + tally["right"]) == (1, 9_999)
    assert study.entry("x", (3, 4)).status == "right"
    assert len(study.entries) == alone + 1


@pytest.mark.parametrize(("shape", "reference"), [((32, 32), None), ((32, 32), np.tanh), ((3, 70, 200), np.tanh)])
def test_the_error_map_has_every_entry_and_a_block_shows_its_worst(shape, reference):
    def backward(grad, y, inputs):
        return (grad * (1 - y * y) * np.float32([1] * (shape[-1] - 1) + [2]),)

    x = np.random.default_rng(0).uniform(-1, 1, shape)
    study = study_gradient(np.tanh, with_ones(x), backward=backward, reference=reference)
    assert (study.tally()["wrong"], study.tally()["unjudged"]) == (x[..., -1].size, 0)
    found = study.error_map("x")
    wrong = found.statuses == MAP_STATUSES.index("wrong")
    assert (wrong[:, -1].all(), wrong[:, :-1].any()) == (True, False)
    slopes, rows = 1 / np.cosh(x[..., -1].ravel()) ** 2, found.blocks.size[0]
    np.testing.assert_allclose(found.errors[:, -1], np.maximum.reduceat(slopes, np.arange(0, slopes.size, rows)), 1e-2)


def test_entries_that_cost_too_much_to_measure_are_not_called_right():
    study = study_gradient(np.tanh, with_ones(np.full((80, 80), 0.5)), backward=tanh_backward())
    assert study.tally()["unjudged"] == 6400 - len(study.entries)


def test_the_ladder_shows_both_regimes_and_levels_off_at_the_error():
    study = study_gradient(np.tanh, with_ones([0.75]), backward=tanh_backward(1.01), reference=np.tanh)
    by_step = study.step_errors(study.worst)
    best = np.argmin(abs(by_step.steps - by_step.best_step))
    assert 1e-8 < by_step.best_step < 1e-4
    assert min(by_step.off_finer[0], by_step.off_finer[-4:].max()) > 1e4 * by_step.off_finer[best]
    assert np.polyfit(np.log(by_step.steps[:4]), np.log(by_step.off_finer[:4]), 1)[0] == pytest.approx(2, abs=0.05)
    assert by_step.off_claim[best] == pytest.approx(0.01 / np.cosh(0.75) ** 2, rel=1e-3)


def test_a_section_is_the_function_and_close_up_its_tilt_is_the_error():
    study = study_gradient(np.tanh, with_ones([0.75]), backward=tanh_backward(1.001), reference=np.tanh)
    wide, close = study.section(study.worst), study.section(study.worst, close_up=True)
    np.testing.assert_allclose(wide.function, np.tanh(0.75 + wide.offsets) - np.tanh(0.75), atol=1e-12)
    assert (close.tangent - close.function)[-1] / close.offsets[-1] == pytest.approx(study.worst.error, rel=0.3)


def test_a_section_stays_in_the_declared_range():
    example = oplab.Example(np.float32([1]), upstream=np.float32([1]), ranges=[(1, 9)])
    study = study_gradient(np.log, example, backward=lambda grad, y, inputs: (grad / inputs[0],), reference=np.log)
    section = study.section(study.worst)
    assert np.array_equal(np.isnan(section.function), section.offsets < 0)


def test_jacobians_show_a_missing_transpose():
    w = np.float32([[1, 2], [3, 4]])
    study = study_gradient(lambda x: w @ x, with_ones([0.5, -2]), backward=lambda grad, y, inputs: (w @ grad,))
    jacobians = study.jacobians()
    assert (jacobians.rows, jacobians.columns) == (["output[0]", "output[1]"], ["x[0]", "x[1]"])
    np.testing.assert_array_equal(jacobians.claimed, w.T)
    np.testing.assert_allclose(jacobians.measured, w, rtol=1e-3)
    assert jacobians.differs.tolist() == [[False, True], [True, False]]


def test_jacobians_excuse_a_kink_and_are_only_for_small_inputs(study_of):
    def backward(grad, y, inputs):
        return (grad * (y > 0),)

    assert not study_of(relu, with_ones([-1, 0, 2]), backward).jacobians().differs.any()
    assert study_of(relu, with_ones(np.ones(JACOBIAN_SIDE + 1)), backward).jacobians() is None


def test_every_step_of_a_counterexample_has_the_wrong_entry_that_the_check_found(tmp_path):
    keywords = {"reference": np.tanh, "backward": tanh_backward(2)}
    report = oplab.check(np.tanh, [oplab.floats("n", low=-2, high=2)], seed=0, **keywords)
    for at, step in enumerate(report.counterexample.steps):
        study = study_gradient(report, step=at)
        assert study.entry("x", step.index).status == "wrong"
        np.testing.assert_array_equal(study.gradients["x"], step.got)
    report.counterexample.save(tmp_path / "saved.oplab")
    loaded = oplab.load(tmp_path / "saved.oplab")
    with pytest.raises(oplab.DefinitionError, match="holds no code"):
        study_gradient(loaded)
    assert study_gradient(np.tanh, loaded, **keywords).worst == study_gradient(report).worst


def test_an_operator_brings_its_own_gradient():
    study = study_gradient(oplab.ops.multiply, [np.float32([1, 2]), np.float32(3)[...]])
    assert len(study.gradients) == 2
    assert statuses(study) == ["right"] * 3


@pytest.mark.parametrize(
    ("inputs", "backward", "words"),
    [
        ([np.float32([1])], None, "pass backward="),
        ([oplab.floats("n")], tanh_backward(), "give arrays"),
        ([np.float32([])], tanh_backward(), "no gradient to study"),
        ([np.float32([1])], lambda grad, y, inputs: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_what_cannot_be_studied_says_why(inputs, backward, words):
    with pytest.raises(oplab.OplabError, match=words):
        study_gradient(np.tanh, inputs, backward=backward)


@pytest.mark.parametrize(("name", "index", "words"), [("y", (0,), "choose one of x"), ("x", (2,), r"no element \[2\]")])
def test_an_unknown_entry_is_refused(name, index, words):
    with pytest.raises(oplab.InputError, match=words):
        study_gradient(np.tanh, with_ones([1, 2]), backward=tanh_backward()).entry(name, index)
