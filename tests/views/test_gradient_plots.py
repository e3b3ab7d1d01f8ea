import gc
import io

import numpy as np
import pytest
from matplotlib.figure import Figure

import oplab
from oplab import views
from oplab.studies import study_gradient
from oplab.views import plots, slopes
from tests.views import kernels


def with_ones(values):
    return oplab.Example(np.array(values, np.float32), upstream=np.ones(np.shape(values), np.float32))


def test_each_status_is_drawn_in_its_own_shape_and_colour():
    def backward(grad, y, inputs):
        return (grad * np.float32([0, -1, 1, 3]),)

    study = study_gradient(lambda x: abs(x - 2e4), with_ones([2e4, 1e-5, 3e4, 4e4]), backward=backward)
    lines, labels = plots.agreement(study).axes[0].get_legend_handles_labels()
    claims = {label: line.get_ydata().tolist() for line, label in zip(lines, labels, strict=True)}
    assert claims == {"valid subgradient": [0], "too noisy to judge": [-1], "right": [1], "wrong": [3]}
    assert len({line.get_marker() for line in lines}) == len({line.get_color() for line in lines}) == 4


def test_the_plots_are_plain_figures():
    figures = views.gradient_figures(kernels.wrong_gradient())
    assert list(figures) == ["agreement", "function", "steps", "errors", "jacobians"]
    for figure in figures.values():
        figure.savefig(file := io.BytesIO(), format="png", dpi=30)
        assert file.getvalue().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("function", "values", "backward"),
    [
        (np.square, 0.0, lambda grad, y, inputs: (np.asarray(2 * grad * y / inputs[0]),)),
        (np.sqrt, [0], lambda grad, y, inputs: (grad / (2 * y),)),
        (np.zeros_like, [[[1, 2]]], lambda grad, y, inputs: (0 * grad,)),
        (np.negative, [3e38, 1e-44, np.inf], lambda grad, y, inputs: (grad,)),
    ],
    ids=["nan in 0-d", "infinite slope", "flat", "extremes"],
)
def test_awkward_numbers_are_drawn(function, values, backward):
    view = views.gradients(function, with_ones(values), backward=backward, reference=function)
    assert not view.problem.html
    assert view.entry.label in view.children[1].html


def test_a_hostile_name_stays_text_in_a_plot():
    example = with_ones([1]).named([r"<script>$\x$"])
    study = study_gradient(np.tanh, example, backward=kernels.tanh_backward)
    markup = slopes.close_up_html(study, study.worst) + slopes.jacobians_html(study)
    assert "<script" not in markup
    assert r"along &lt;script&gt;$\x$" in markup


def test_no_figure_outlives_the_widget():
    def figures():
        gc.collect()
        return sum(type(each) is Figure for each in gc.get_objects())

    before, view = figures(), views.gradients(kernels.wrong_gradient(), step=0)
    assert view.select("x", (0,)).status == "right"
    view.close()
    assert figures() <= before
