"""What `scripts/gpu` runs, as far as that goes without a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import gpu as benchmark
from tests.cuda.common import IS_THOROUGH

ROOT = Path(__file__).parents[2]
NOT_THERE = "anywidget greenlet IPython ipywidgets jax loky matplotlib pygraphviz scipy torch tqdm xdist"


def test_it_refuses_to_run_without_a_gpu(no_gpu):
    done = subprocess.run([ROOT / "scripts/gpu"], env=os.environ | {"PYTHON": sys.executable}, capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"This needs a GPU, but no GPU was found" in done.stderr


def test_the_tests_load_and_check_without_the_other_dependencies():
    code = (
        f"import sys, pytest; sys.modules.update(dict.fromkeys({NOT_THERE.split()}))\n"
        "sys.exit(pytest.main(['tests/cuda', '-q', '-p', 'no:cacheprovider', '-k', 'one_device']))"
    )
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OPLAB_FORBID_SKIPS": ""}
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert " passed" in done.stdout


def test_the_benchmark_prints_a_row_for_each_case_and_names_a_miss(gpu, capsys, monkeypatch):
    monkeypatch.setattr(benchmark, "WIDTH", 2)
    monkeypatch.setattr(benchmark, "TARGET", 1e9)
    monkeypatch.setattr(benchmark, "torch_device", lambda: None)
    words = [] if IS_THOROUGH else ["dropout", "padding", "softmax"]
    assert benchmark.main(["--rows", "64", "--runs", "1", *words]) == 1
    text = capsys.readouterr().out
    names = [case.name for case in benchmark.cases(64) if any(word in case.name for word in words or [""])]
    assert [line.split(" | ")[0][2:] for line in text.splitlines() if line.startswith("|")][2:] == names
    assert "softmax, with backward" in names
    assert "PyTorch was not compared" in text
    assert "behind PyTorch: dropout, add_padding" in text


def test_the_ptx_script_gives_the_figures_of_a_kernel(compiler, capsys):
    from benchmarks import ptx

    assert ptx.main([] if IS_THOROUGH else ["gelu"]) == 0
    name, kernel, registers, *others = capsys.readouterr().out.splitlines()[2].strip("| ").split(" | ")
    assert (name, kernel, others) == ("gelu", "by_vectors", ["0", "0", "0", "128", "0", "100%"])
    assert 0 < int(registers) < 256


def test_the_ptx_script_finds_float64_and_local_memory(compiler):
    from numba import cuda, float32, int64
    from oplab_kernels.cuda.compiler import ptx as compiled

    from benchmarks import ptx

    @cuda.jit
    def careless(x, at):
        own = cuda.local.array(64, float32)
        for i in range(at):
            own[i] = x[i] * 0.1
        x[0] = own[at // 2]

    figures = ptx.Figures.of(compiled(careless, (float32[::1], int64)))
    assert figures.doubles > 0
    assert figures.stack >= 256


def test_pytorch_does_the_same_work(gpu, monkeypatch):
    monkeypatch.setattr(benchmark, "WIDTH", 4)
    pytest.importorskip("torch")
    for case in benchmark.cases(128):
        if case.peer:
            expected = benchmark.on_the_cpu(case)
            assert benchmark.torch_seconds(case, expected, 1, "cpu") > 0
            if case.operator.name != "dropout":
                with pytest.raises(SystemExit, match="PyTorch disagrees"):
                    benchmark.torch_seconds(case, [each + 1 for each in expected], 1, "cpu")
