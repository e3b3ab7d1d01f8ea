"""The wheel, built by way of the sdist, and the rule that CI skips nothing."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def build(kind, source, into):
    command = [sys.executable, "-m", "hatchling", "build", "--target", kind, "--directory", into]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    return next(into.iterdir())


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The unpacked wheel, which is what pip makes of a pure one."""
    pytest.importorskip("hatchling")
    folder = tmp_path_factory.mktemp("packaging")
    shutil.unpack_archive(build("sdist", ROOT, folder / "sdist"), folder / "source")
    with zipfile.ZipFile(build("wheel", next((folder / "source").iterdir()), folder / "wheel")) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def files_in(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path for path in paths if not any(part.startswith((".", "__pycache__")) for part in path.parts)}


@pytest.mark.parametrize(
    ("source", "installed"),
    [
        ("oplab", "oplab"),
        ("kernels/oplab_kernels", "oplab_kernels"),
        ("pytest_oplab", "pytest_oplab"),
        ("notebooks", "oplab_notebooks"),
        ("labextension", "*.data/data/share/jupyter/labextensions/oplab"),
    ],
)
def test_the_wheel_has_every_file(site, source, installed):
    assert files_in(next(site.glob(installed))) == files_in(ROOT / source)


def test_once_installed_the_lab_opens_a_copy_of_the_notebooks(site, tmp_path):
    code = "from oplab.cli import lab, main; lab._serve = lambda path, _: print(lab.__file__, path); main(['lab'])"
    environment = os.environ | {"PYTHONPATH": str(site)}
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert said.split() == [str(site / "oplab/cli/lab.py"), str(Path("oplab-notebooks/tour.ipynb"))]
    assert files_in(tmp_path / "oplab-notebooks") == files_in(ROOT / "notebooks")


def test_in_ci_only_gpu_tests_may_skip(tmp_path):
    shutil.copy(ROOT / "tests/conftest.py", tmp_path)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('absent')")
    (tmp_path / "test_each.py").write_text(
        "import pytest\n"
        "def test_skips(): pytest.skip('no browser')\n"
        "@pytest.mark.gpu\n"
        "def test_gpu(): pytest.skip('no GPU')\n"
        "@pytest.mark.xfail\n"
        "def test_known(): assert False\n"
    )

    def last_line(forbid):
        command = [sys.executable, "-m", "pytest", "-q", "-o", "markers=gpu", "--continue-on-collection-errors"]
        environment = os.environ | {"OPLAB_FORBID_SKIPS": forbid}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        ).stdout.splitlines()[-1]

    assert last_line("").startswith("3 skipped, 1 xfailed in")
    assert last_line("1").startswith("1 failed, 1 skipped, 1 xfailed, 1 error in")
