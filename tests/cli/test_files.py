"""`oplab replay` and `oplab show`."""

import contextlib
import io
import json
from pathlib import Path

import numpy as np
import pytest

import oplab


def test_replay_finds_the_operator_by_name(oplab_command, saved):
    status, out, _ = oplab_command("replay", "my_kernels.py", saved)
    assert status == 1
    assert "FAIL  softplus" in out
    assert f"replayed from {saved}" in out
    assert "twice" not in out


@pytest.mark.parametrize(("flags", "status"), [(["--reference", "right"], 0), ([], 3)])
def test_replay_on_a_repair_passes_only_with_a_reference(oplab_command, saved, flags, status):
    assert oplab_command("replay", "my_kernels.py::repaired", saved, *flags).status == status


def test_replay_with_the_arguments_of_the_check(oplab_command):
    Path("checks.py").write_text(
        "import oplab\n"
        "def scale(x, y, by): y[:] = x * abs(by)\n"
        "one = dict(target=scale, inputs=[oplab.floats('n')], out='n', attrs={'by': oplab.choice(2, -2)},"
        " reference=lambda x, by: x * by)\n"
        "found = oplab.check(**one).counterexample\n"
        "found and found.save('scale.oplab')"
    )
    assert oplab_command("check", "checks.py").status == 1
    assert oplab_command("replay", "checks.py", "scale.oplab").status == 1
    Path("checks.py").write_text(Path("checks.py").read_text().replace("abs(by)", "by"))
    assert oplab_command("replay", "checks.py", "scale.oplab").status == 0


def test_replay_names_what_it_could_not_run_and_runs_the_rest(oplab_command, saved):
    Path("cut.oplab").write_bytes(saved.read_bytes()[:100])
    found = oplab.load(saved)
    found.name = "gone"
    found.save("other.oplab")
    status, out, err = oplab_command("replay", "my_kernels.py", ".")
    assert (status, out.splitlines()[-1]) == (2, "0 passed, 1 failed, 2 not checked")
    assert "cut.oplab is truncated" in err
    assert "other.oplab: it was found in 'gone'" in err


def test_an_empty_folder_is_no_pass(oplab_command):
    status, _, err = oplab_command("replay", "my_kernels.py", ".")
    assert status == 2
    assert "nothing to replay" in err


def test_show_a_counterexample(oplab_command, saved):
    assert oplab_command("show", saved, "--html", "page.html") == (0, f"{oplab.load(saved)}\n", "")
    assert "89.0" in Path("page.html").read_text(encoding="utf-8")
    assert json.loads(oplab_command("show", saved, "--json").out)["counterexample"]["kind"] == "nonfinite"


def test_what_a_file_says_is_neither_run_nor_sent_to_the_terminal(oplab_command, saved):
    found = oplab.load(saved)
    found.replay, found.notes = "open('ran', 'w')", ["\x1b[2J"]
    found.save(saved)
    assert r"\x1b[2J" in oplab_command("show", saved).out
    assert oplab_command("replay", "my_kernels.py", saved).status == 1
    assert not Path("ran").exists()


def test_names_that_the_terminal_cannot_encode_are_escaped(oplab_command):
    oplab.Workspace({"é": np.ones(2)}).save("blobs.oplab")
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)) as terminal:
        assert oplab_command("show", "blobs.oplab").status == 0
    assert rb"\xe9" in terminal.buffer.getvalue()


def test_show_a_graph_and_a_workspace(oplab_command):
    graph = oplab.trace(oplab.ops.softmax, np.ones((2, 3), "float32"))
    graph.save("graph.txtpb")
    assert oplab_command("show", "graph.txtpb", "--svg", "graph.svg") == (0, f"{graph}\n", "")
    assert "softmax" in Path("graph.svg").read_text(encoding="utf-8")
    assert "softmax" in json.loads(oplab_command("show", "graph.txtpb", "--json").out)["graph"]["text"]
    oplab.Workspace({"w": np.ones(2, "int32")}).save("blobs.oplab")
    shown = json.loads(oplab_command("show", "blobs.oplab", "--json").out)
    assert shown == {"version": 1, "workspace": {"w": {"dtype": "int32", "shape": [2]}}}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.oplab"], "No such file"),
        (["my_kernels.py"], "my_kernels.py"),
        (["saved.oplab", "--svg", "out.svg"], "--svg is for a graph"),
        (["saved.oplab", "--html", "saved.oplab"], "would overwrite"),
    ],
)
def test_show_refuses(oplab_command, saved, arguments, words):
    status, out, err = oplab_command("show", *arguments)
    assert (status, out) == (2, "")
    assert words in err
    assert oplab.load(saved).name == "softplus"
