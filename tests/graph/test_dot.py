from xml.etree import ElementTree

import numpy as np
import pytest

import oplab
from oplab import Graph, ops

SVG = "{http://www.w3.org/2000/svg}"


def texts(svg):
    return [element.text.strip("\xa0 ") for element in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def test_the_drawing_shows_types_origins_and_styles():
    graph = oplab.grad(oplab.trace(lambda x: ops.sum(ops.relu(x), axis=0), np.ones(3, "float32")))
    svg = graph.to_svg({"relu": {"fillcolor": "#123456"}})
    assert {"x", "float32[3]", "relu", "axis=0", "gradient of relu", "x_grad"} <= set(texts(svg))
    relu = ElementTree.fromstring(svg).find(f".//{SVG}g[@id='node-0']")
    assert relu.find(f"{SVG}path").get("fill") == "#123456"


def test_names_stay_text_even_in_a_broken_graph():
    names = ["<script>alert(1)</script>", '"]; a -> b [label="', "ends in \\", r"\N \G \l", "&lt; &amp; &", "{a|b} é"]
    graph = Graph(names[1])
    for name in names:
        graph.create_node("Mystery", [graph.create_value(name)], name=name + "!")
    graph.create_value("line\nbreak\0")
    assert {*names, *(name + "!" for name in names), r"line\nbreak\x00"} <= set(texts(graph.to_svg()))


def test_a_shared_weight_is_drawn_beside_each_reader():
    graph = Graph()
    x, weight = graph.input("x"), graph.input("weight")
    for _ in range(50):
        x = graph.add("relu", graph.add("linear", x, weight))
    assert texts(graph.to_svg()).count("weight") == 50


def test_a_slow_layout_is_given_up():
    with pytest.raises(TimeoutError, match="neighbourhood"):
        Graph().to_svg(seconds=0.001)
