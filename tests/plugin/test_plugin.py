"""The plugin as a project meets it: each test runs pytest in a folder of its own."""

import os
import re
import shlex
import subprocess
import sys
import textwrap

import pytest

import oplab

KERNELS = """
import numpy as np
import oplab

calls = []

def softplus(x):
    calls.append(x.tolist())
    return np.log(1 + np.exp(x))

def right(x):
    return np.logaddexp(0, x)

def verify(kernel=softplus, **keywords):
    return oplab.verify(kernel, [oplab.floats("n")], reference=right, **keywords)
"""
FAILING = """
from kernels import calls, verify

def test_softplus():
    try:
        verify(seed=0, isolate=False)  # so that its calls can be seen
    finally:
        print("tried at once:", [89.0] in calls[:5])
"""
FROM_THE_FILE = "tried at once: True"


class Project:
    def __init__(self, root):
        self.root = root
        self.write("pytest.ini", "[pytest]")
        self.write("kernels.py", KERNELS)

    def write(self, name, text):
        (self.root / name).write_text(textwrap.dedent(text), encoding="utf-8")

    def run(self, *arguments, status, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("OPLAB_", "PYTEST_"))}
        done = subprocess.run(
            [sys.executable, "-B", "-m", "pytest", "-p", "no:hypothesispytest", "-p", "no:anyio", *arguments],
            cwd=self.root,
            env=inherited | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    @property
    def saved(self):
        return sorted(self.root.glob(".oplab/*.oplab"))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_from_a_failure_to_a_regression_case(project):
    project.write("test_it.py", FAILING)
    said = project.run(status=1)
    assert "smallest input   x = float32[1] [89.0]" in said
    assert FROM_THE_FILE not in said
    assert "\nx = np.array([89.0], 'float32')\nexample = oplab.Example(x)\n" in said
    [file] = project.saved
    assert project.root / shlex.split(re.search(r"oplab lab (.*)", said)[1])[0] == file
    contents = file.read_bytes()
    assert len(oplab.load(file).steps) > 1

    assert FROM_THE_FILE in project.run(status=1)
    assert project.saved == [file]
    assert file.read_bytes() == contents

    (project.root / "tests/counterexamples").mkdir(parents=True)
    file.rename(project.root / "tests/counterexamples" / file.name)
    project.write("kernels.py", KERNELS.replace("np.log(1 + np.exp(x))", "right(x)"))
    said = project.run("-s", status=0)
    assert FROM_THE_FILE in said
    assert "1 of 1 regression cases" in said

    project.write("kernels.py", KERNELS.replace("np.log(1 + np.exp(x))", "right(x)").replace('"n"', '"n", high=9'))
    said = project.run(status=1)
    assert "0 of 1 regression cases" in said
    assert re.search("NOT TRIED .*not among the inputs", said)


def test_a_file_of_any_other_name_serves_every_check_of_its_function(project):
    namespace = {}
    exec(KERNELS, namespace)
    found = oplab.check(namespace["softplus"], [oplab.floats("n")], reference=namespace["right"], seed=0).counterexample
    (project.root / "cases").mkdir()
    found.save(project.root / "cases/overflow.oplab")
    found.name = "renamed"
    found.save(project.root / "cases/orphan.oplab")
    project.write("pytest.ini", "[pytest]\noplab_regressions = cases")
    project.write("test_it.py", FAILING)
    said = project.run("-v", status=1)
    assert FROM_THE_FILE in said
    assert "oplab lab cases/overflow.oplab" in said
    assert "not run: cases/orphan.oplab" in said
    assert not project.saved


@pytest.mark.parametrize(("folder", "status"), [(".oplab", 0), ("cases", 1)])
def test_a_damaged_file_is_reported_and_kept(project, folder, status):
    for name in (".oplab", "cases"):
        (project.root / name).mkdir()
    (project.root / folder / "cut.oplab").write_bytes(b"\x89OPLAB\r\ncounter")
    project.write("test_it.py", "from kernels import *\ndef test_it(): verify(right, examples=20, seed=0)")
    said = project.run("--oplab-regressions=cases", status=status)
    assert re.search(r"NOT TRIED .*cut\.oplab is truncated", said)
    assert (project.root / folder / "cut.oplab").exists()


def test_every_failure_gets_a_safe_file_of_its_own_and_xdist_gathers_them(project):
    pytest.importorskip("xdist")
    project.write(
        "test_it.py",
        """
        import pytest
        from kernels import right, verify

        @pytest.mark.parametrize("name", ["../../up", "a/b", "a:b", "A:B", "x" * 400, "é<script>'"])
        def test_it(name):
            verify(seed=0)

        def test_sound():
            verify(right, examples=20, seed=0)
        """,
    )
    said = project.run("-n2", "--tb=no", "--oplab-html=out/report.html", status=1)
    assert len({file.name.lower() for file in project.saved}) == 6
    for file in project.saved:
        assert re.fullmatch(r"[\w-]{1,100}\.oplab", file.name, re.ASCII)
        assert f"\n  oplab lab .oplab/{file.name}\n" in said
    page = (project.root / "out/report.html").read_text(encoding="utf-8")
    assert "test_sound" in page
    assert "a:b" in page
    assert "89.0" in page
    assert "<script>" not in page


def test_failures_that_a_test_expects_are_not_kept(project):
    project.write(
        "test_it.py",
        """
        import pytest
        from kernels import verify

        def test_raises():
            with pytest.raises(AssertionError):
                verify(seed=0)

        @pytest.mark.xfail(strict=True)
        def test_known():
            verify(seed=0)
        """,
    )
    assert "oplab lab" not in project.run(status=0)
    assert not project.saved


def test_a_failure_that_cannot_be_saved_is_still_reported(project):
    project.write(".oplab", "a file in the folder's way")
    project.write("test_it.py", FAILING)
    said = project.run(status=1)
    assert "x = float32[1] [89.0]" in said
    assert "could not be saved" in said


def test_flags_beat_the_environment_even_when_oplab_is_imported_late(project):
    project.write(
        "test_it.py",
        """
        import sys

        def test_it():
            assert "oplab" not in sys.modules
            from kernels import right, verify
            from oplab.checker.model.settings import PROFILES

            report = verify(right)
            assert (report.seed, report.examples) == (7, PROFILES["ci"].examples)
        """,
    )
    project.run("--oplab-seed=7", status=0, OPLAB_PROFILE="ci", OPLAB_SEED="8")
    project.write("test_it.py", (project.root / "test_it.py").read_text().replace('"oplab" not in', '"oplab" in'))
    project.run("--oplab-seed=7", "--oplab-profile=ci", status=0, OPLAB_PROFILE="thorough")


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--oplab-profile=quick", "use one of dev, ci, thorough"),
        ("--oplab-seed=-1", "0 or more"),
        ("--oplab-regressions=absent", "is not a folder"),
    ],
)
def test_bad_flags(project, flag, words):
    assert words in project.run(flag, status=pytest.ExitCode.USAGE_ERROR)


def test_other_projects_load_nothing_and_see_nothing(project):
    project.write("test_it.py", "import sys\ndef test_it(): assert not {'oplab', 'numpy', 'caffe2'} & set(sys.modules)")
    assert "= oplab =" not in project.run(status=0)
    assert not (project.root / ".oplab").exists()


def test_the_caffe2_flag_comes_before_conftest(project):
    project.write("conftest.py", "from caffe2.python import core")
    project.write("test_it.py", "def test_it():\n    from caffe2.python import workspace")
    project.run("--oplab-caffe2", status=0)
    assert "No module named 'caffe2'" in project.run(status=pytest.ExitCode.USAGE_ERROR)
