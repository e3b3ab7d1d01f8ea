import base64
import io
import re

import ml_dtypes
import numpy as np
import pytest
from PIL import Image, ImageColor

from oplab.views.base import Panel
from oplab.views.heatmap import MARKS, heatmap
from oplab.views.tensor_view import TensorView
from oplab.views.tensors import Tensor, format_element, tensor_html


def cells(markup):
    return [re.sub("<[^>]+>", "", cell) for cell in re.findall(r"<td.*?</td>", markup)]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_a_float_is_shown_so_that_it_reads_back_exactly(dtype):
    rng = np.random.default_rng(0)
    for value in (rng.normal(size=200) * 10.0 ** rng.integers(-4, 4, 200)).astype(dtype):
        assert dtype(float(format_element(value))) == value


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (np.float32([np.nan, np.inf, -np.inf, -0.0]), ["nan", "inf", "-inf", "-0.0"]),
        (np.array(2**62 + 1), ["4611686018427387905"]),
        (np.array([True, False]), ["True", "False"]),
        (np.array([b"", b"<b>"]), ["b&#x27;&#x27;", "b&#x27;&lt;b&gt;&#x27;"]),
        (np.ones((1, 17), np.float32), ["1.0"] * 17),
        (np.arange(4).reshape(2, 1, 2), ["0", "1", "2", "3"]),
    ],
)
def test_a_small_tensor_is_a_table_of_its_values(array, expected):
    assert cells(tensor_html(Tensor("x", array))) == expected


def test_an_empty_tensor_says_so_and_keeps_its_shape():
    markup = tensor_html(Tensor("x", np.zeros((4000, 0, 3))))
    assert "no elements" in markup
    assert "float64[4000, 0, 3]" in markup


def test_a_wrong_cell_is_marked_by_more_than_colour():
    assert cells(tensor_html(Tensor("x", np.int8([1, 2]), wrong=np.array([False, True])))) == ["1", "✗ 2"]


@pytest.mark.parametrize("shape", [(10**6,), (1000, 1000), (10**6, 1), (100, 100, 100), (250_000, 2, 2)])
@pytest.mark.parametrize("dtype", ["float32", "int64", "bool", "S3"])
def test_a_large_tensor_opens_on_its_focus_and_sends_little(shape, dtype):
    array, focus = np.zeros(shape, dtype), tuple(size - 1 for size in shape)
    array[focus] = 1
    markup = tensor_html(Tensor("x", array, focus=focus), key=0)
    assert cells(markup)[-1].replace("&#x27;", "'") == format_element(array[focus])
    assert len(markup) < 15_000


@pytest.mark.parametrize("mark", MARKS)
def test_one_marked_element_in_a_million_shows_in_the_heatmap(mark):
    values, wrong = np.random.default_rng(0).random((1000, 1000)), np.zeros((1000, 1000), bool)
    wrong[999, 501] = True
    values[999, 501] = {"wrong": 0.5, "inf": -np.inf, "nan": np.nan}[mark]
    picture = heatmap(values, wrong)
    pixels = np.array(Image.open(io.BytesIO(base64.b64decode(picture.url.partition(",")[2]))))
    assert np.argwhere((pixels == ImageColor.getrgb(MARKS[mark])).all(-1)).tolist() == [[31, 32]]
    assert 0 < picture.low < picture.high < 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("values", [[np.nan, np.nan], [3, 3], [-1.7e308, 1.7e308], [0, 5e-324]])
def test_a_heatmap_copes_with_any_range(values):
    picture = heatmap(np.tile(np.float64(values), (20, 20)))
    np.testing.assert_array_equal([picture.low, picture.high], values)


@pytest.mark.parametrize(
    ("event", "index"),
    [
        ({"act": "pick", "index": "1,2,3"}, (1, 2, 3)),
        ({"act": "slice", "axis": "0", "value": "2"}, (2, 0, 0)),
        ({"act": "slice", "axis": "1", "value": "1e9"}, (0, 49, 0)),
        ({"act": "point", "x": 0.5, "y": 1}, (0, 49, 20)),
        ({"act": "move", "down": 1, "right": 0}, (0, 1, 0)),
        ({"act": "move", "down": 0, "right": -1}, (0, 0, 0)),
    ],
)
def test_tensors_of_one_shape_share_a_cursor_that_stays_inside(event, index):
    got, expected = Tensor("got", np.zeros((3, 50, 40))), Tensor("expected", np.ones((3, 50, 40)))
    view = TensorView(Panel())
    view.show_tensors([got, expected])
    view._handle_custom_msg({"tensor": "0", **event}, [])
    assert view.cursor(got) == view.cursor(expected) == index


@pytest.mark.parametrize("shape", [(), (3,)])
def test_arrow_keys_work_on_low_ranks(shape):
    panel, tensor = Panel(), Tensor("x", np.zeros(shape))
    view = TensorView(panel)
    view.show_tensors([tensor])
    view._handle_custom_msg({"tensor": "0", "act": "move", "down": 1, "right": 1}, [])
    assert (view.cursor(tensor), panel.problem.html) == ((1,) * len(shape), "")
