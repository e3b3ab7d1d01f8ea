import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import oplab
from oplab.cli import demo_kernels

FEW = ("--examples", 60)


def test_every_operator_in_a_file_is_checked(oplab_command):
    status, out, _ = oplab_command("check", "my_kernels.py", *FEW)
    assert status == 1
    assert "x = float32[1] [89.0]" in out
    assert "from my_kernels import softplus" in out
    assert "PASS  twice" in out
    assert out.endswith("1 passed, 1 failed\n")


@pytest.mark.parametrize("code", ["my_kernels.py::twice", "my_kernels::twice", "./my_kernels.py::twice"])
def test_one_name(oplab_command, code):
    status, out, _ = oplab_command("check", code, *FEW)
    assert (status, out.splitlines()[-1]) == (0, "1 passed, 0 failed")


def test_a_plain_function_with_flags(oplab_command):
    status, out, _ = oplab_command("check", "my_kernels.py::naive_softmax", "--like", "softmax", "--out", "n d")
    assert status == 1
    assert "FAIL  naive_softmax, forward" in out


def test_dicts_and_graphs_in_a_package(oplab_command):
    Path("package").mkdir()
    Path("package/__init__.py").write_text("from my_kernels import repaired, right, softplus")
    Path("package/checks.py").write_text(
        "import numpy as np, oplab\n"
        "from . import repaired, right, softplus\n"
        "one = {'target': repaired, 'inputs': [oplab.floats('n')], 'reference': right}\n"
        "graph = oplab.trace(oplab.ops.negative, np.ones(3, 'float32'))\n"
    )
    status, out, _ = oplab_command("check", "package/checks.py", *FEW)
    assert (status, out.splitlines()[-1]) == (0, "2 passed, 0 failed")


def test_nothing_to_compare_with_is_inconclusive(oplab_command):
    Path("bare.py").write_text("import oplab\nbare = {'target': abs, 'inputs': [oplab.floats('n')]}")
    status, out, _ = oplab_command("check", "bare.py", *FEW)
    assert (status, out.splitlines()[-1]) == (3, "0 passed, 0 failed, 1 inconclusive")


def test_json_and_html(oplab_command):
    status, out, err = oplab_command("check", "my_kernels.py", "--json", "--html", "report.html", "--seed", 5, *FEW)
    data = json.loads(out)
    assert (status, data["version"], data["status"], err) == (1, 1, "fail", "imported\n")
    failed, passed = data["reports"]
    assert failed["counterexample"]["inputs"] == [{"name": "x", "dtype": "float32", "shape": [1]}]
    assert [each["kind"] for each in failed["counterexample"]["trigger"]] == ["magnitude"]
    assert (passed["verdict"], passed["seed"], passed["examples"]) == ("pass", 5, 60)
    page = Path("report.html").read_text(encoding="utf-8")
    assert "softplus" in page
    assert "twice" in page


def test_one_bad_target_does_not_stop_the_others(oplab_command):
    status, out, err = oplab_command("check", "my_kernels.py::right", "my_kernels.py::twice", *FEW)
    assert (status, out.splitlines()[-1]) == (2, "1 passed, 0 failed, 1 not checked")
    assert "what inputs does right take?" in err


def test_ctrl_c_shows_what_was_found(oplab_command):
    Path("slow.py").write_text(
        "import oplab\n"
        "def stop(x): raise KeyboardInterrupt\n"
        "check = {'target': stop, 'inputs': [oplab.floats('n')], 'reference': abs}"
    )
    status, out, _ = oplab_command("check", "my_kernels.py::softplus", "slow.py", "my_kernels.py::twice")
    assert status == 130
    assert "[89.0]" in out
    assert "twice" not in out


@pytest.mark.parametrize(
    ("arguments", "source", "words"),
    [
        (["absent.py"], "", "absent.py does not exist"),
        (["absent"], "", "there is no module 'absent'"),
        (["::f"], "", "neither a Python file nor a module"),
        (["my_kernels.py::softpus"], "", "did you mean 'softplus'?"),
        (["my_kernels.py::np"], "", "is a module; name an operator"),
        (["my_kernels.py::right", "--like", "softmx"], "", "did you mean 'softmax'?"),
        (["my_kernels.py::twice", "--examples", "0"], "", "1 or more"),
        (["my_kernels.py", "--workers", "0"], "", "1 or more"),
        (["my_kernels.py", "--workers", "2", "--scheduler", "x"], "", "not allowed with"),
        (["my_kernels.py", "--html", "absent/report.html"], "", "folder that exists"),
        (["code_.py"], "def f(x): ...", "defines no operator"),
        (["code_.py"], "\n1 / 0", 'code_.py", line 2'),
        (["code_.py"], "def (", "SyntaxError"),
        (["code_.py"], "import absent", "No module named 'absent'"),
        (["code_.py"], "raise SystemExit(0)", "importing code_ failed"),
        (["code_.py"], "one = {'target': abs, 'referense': abs}", "no argument 'referense'"),
        (["json.py"], "", "rename the file"),
    ],
)
def test_misuse(oplab_command, arguments, source, words):
    for name in ("code_.py", "json.py"):
        Path(name).write_text(source)
    status, _, err = oplab_command("check", *arguments)
    assert status == 2
    assert words in err


def test_a_campaign_saves_what_replay_runs(oplab_command):
    status, out, _ = oplab_command("check", "my_kernels.py", "--workers", 1, "--save", "found", *FEW)
    assert status == 1
    assert "PASS  twice" in out
    assert {oplab.load(path).name for path in Path("found").iterdir()} == {"softplus"}
    assert oplab_command("replay", "my_kernels.py", "found").status == 1


def test_a_dask_cluster_that_cannot_import_the_file(oplab_command):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        Path("elsewhere").mkdir()
        Path("my_kernels.py").rename("elsewhere/my_kernels.py")
        command = ["check", "elsewhere/my_kernels.py", "--scheduler", cluster.scheduler_address, "--examples", "60"]
        done = subprocess.run([sys.executable, "-m", "oplab", *command], capture_output=True, text=True, timeout=120)
    assert done.returncode == 1, done.stderr
    assert "x = float32[1] [89.0]" in done.stdout
    assert "PASS  twice" in done.stdout


def test_the_demo(oplab_command):
    status, out, _ = oplab_command("demo")
    assert status == 0
    assert out.index("x = float32[1, 1] [[89.0]]") < out.index("PASS  repaired_softmax")


def test_the_demo_fails_if_the_repair_does(oplab_command, monkeypatch):
    monkeypatch.setattr(demo_kernels, "repaired_softmax", demo_kernels.softmax)
    status, _, err = oplab_command("demo")
    assert status == 1
    assert "got: fail, fail" in err


@pytest.mark.parametrize("command", ["lab", "demo", "check", "replay", "show"])
def test_the_manual_has_every_flag(oplab_command, command):
    status, out, _ = oplab_command(command, "--help")
    manual = (Path(__file__).parents[2] / "docs/cli.md").read_text(encoding="utf-8")
    assert status == 0
    assert [flag for flag in set(re.findall(r"--[a-z-]+", out)) if f"`{flag}" not in manual] == []
