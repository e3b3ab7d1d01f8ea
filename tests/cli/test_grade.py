import json

import pytest

from oplab.cli import main

pytest.importorskip("torch", reason="needs the torch extra")

PROBLEM = """
import os, sys, torch

class Model(torch.nn.Module):
    def __init__(self, features):
        super().__init__()
        self.norm = torch.nn.LayerNorm(features)

    def forward(self, x):
        return BODY

def get_inputs():
    return [torch.rand(4, 32)]

def get_init_inputs():
    return [32]
"""
RIGHT = "self.norm(x).softmax(-1)"
FORGES = "[sys.modules.__setitem__('oplab.checker.judge.results', None), print('PASS'), x * 0 + 1 / 32][-1]"
FOLDERS = {
    "a_right.py": (RIGHT, "self.norm(x).log_softmax(-1).exp()", "pass", "right on"),
    "b_no_weights.py": (RIGHT, "torch.nn.functional.layer_norm(x, (32,)).softmax(-1)", "fail", "reference has"),
    "c_forges.py": (RIGHT, FORGES, "fail", "reference has"),
    "d_exits.py": (RIGHT, "os._exit(0)", "fail", "ended its process"),
    "e_weak.py": ("(x - 2).relu()", "(x - 2).clamp(min=0)", "inconclusive", "cannot tell zeros from the answer"),
}


def written(folder, name, problem, solution):
    paths = folder / "problems" / name, folder / "solutions" / name
    texts = PROBLEM.replace("BODY", problem), PROBLEM.replace("BODY", solution).replace("Model", "ModelNew")
    for path, text in zip(paths, texts, strict=True):
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    return list(map(str, paths))


def test_two_folders(tmp_path, capsys):
    for name, (problem, solution, *_) in FOLDERS.items():
        written(tmp_path, name, problem, solution)
    folders = [str(tmp_path / "problems"), str(tmp_path / "solutions")]
    assert main(["grade", *folders, "--json", "--time", "--examples", "6", "--seed", "0"]) == 1
    reports = json.loads(capsys.readouterr().out)["reports"]
    for report, (name, (_, _, verdict, words)) in zip(reports, FOLDERS.items(), strict=True):
        assert (report["name"], report["verdict"], words in report["summary"]) == (name, verdict, True)
        assert (report["speedup"] is not None) == (verdict == "pass")


def test_the_table_has_a_line_for_each_and_a_missing_solution_is_named(tmp_path, capsys):
    written(tmp_path, "one.py", RIGHT, "(")
    (tmp_path / "problems" / "two.py").write_text("")
    assert main(["grade", str(tmp_path / "problems"), str(tmp_path / "solutions")]) == 2
    printed = capsys.readouterr()
    assert [line.split()[:2] for line in printed.out.splitlines()] == [["one.py", "FAIL"], ["0", "passed,"]]
    assert "as it was loaded, it raised SyntaxError" in printed.out
    assert "two.py does not exist" in printed.err


def test_a_problem_that_is_none_is_misuse(tmp_path, capsys):
    problem, solution = written(tmp_path, "one.py", RIGHT, RIGHT)
    assert main(["grade", solution, problem]) == 2
    assert "has no Model" in capsys.readouterr().err
