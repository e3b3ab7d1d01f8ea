import contextlib
import itertools
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import loky
import numpy as np
import psutil
import pytest

import oplab
from oplab import floats
from oplab.workers.digest import digest_of
from tests.checker.kernels import double, double_backward, overflowing_softmax, softmax

SAMPLE = Path(__file__).parents[1] / "samples" / "campaign-v1.json"


def two_faults(x):
    return np.where(x > 1000, 0, 2 * np.ravel(x, "K").reshape(x.shape))


SOUND = {"target": double, "inputs": [floats("n")], "reference": double, "backward": double_backward}
FAULTY = {"target": two_faults, "inputs": [floats("n d")], "reference": double}


def texts(reports):
    return {name: list(map(str, each)) for name, each in reports.items()}


def on_threads(count, targets, **keywords):
    with ThreadPoolExecutor(count) as executor:
        return oplab.campaign(targets, executor=executor, **{"seed": 0, "examples": 150, **keywords})


class Killed(BaseException):
    pass


class Dying(ThreadPoolExecutor):
    """Takes the campaign down when it reads back a later batch."""

    def __init__(self, batches):
        super().__init__(1)
        self.batches, self.submitted = batches, itertools.count()

    def submit(self, function, *arguments):
        def die():
            raise Killed

        return super().submit(function, *arguments) if next(self.submitted) < self.batches else super().submit(die)


def test_check_on_an_executor_finds_what_it_finds_alone():
    alone = oplab.check(overflowing_softmax, [floats("n d")], reference=softmax, seed=0)
    with ThreadPoolExecutor(2) as executor:
        farmed = oplab.check(overflowing_softmax, [floats("n d")], reference=softmax, seed=0, executor=executor)
        passed = oplab.check(softmax, [floats("n d")], reference=softmax, seed=0, examples=120, executor=executor)
    assert str(farmed) == str(alone)
    assert (passed.verdict, passed.examples) == ("pass", 120)


def test_distinct_faults_are_reported_once_each_whatever_the_workers(tmp_path):
    reports = on_threads(1, [SOUND, FAULTY], folder=tmp_path)
    assert reports["double"][0].passed
    assert sorted(report.counterexample.trigger[0].kind for report in reports["two_faults"]) == ["layout", "magnitude"]
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".oplab", ".oplab"]
    assert texts(oplab.campaign([SOUND, FAULTY], workers=2, seed=0, examples=150)) == texts(reports)


def test_a_killed_campaign_loses_nothing_and_resumes(tmp_path):
    with Dying(batches=5) as executor, pytest.raises(Killed):
        oplab.campaign([FAULTY, SOUND], executor=executor, seed=0, examples=150, folder=tmp_path)
    assert len(list(tmp_path.glob("*.oplab"))) == 2
    with pytest.raises(oplab.DefinitionError, match="seed=0 and examples=150"):
        on_threads(1, [FAULTY, SOUND], folder=tmp_path, examples=99)
    resumed = on_threads(1, [FAULTY, SOUND], folder=tmp_path, seed=None)
    assert (len(resumed["two_faults"]), resumed["double"][0].examples) == (2, 150)
    assert "resumed: " in str(resumed["double"][0])
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize("version", [1, 2])
def test_a_progress_file_of_each_version_opens_but_names_no_code(tmp_path, version):
    shutil.copy(SAMPLE.with_stem(f"campaign-v{version}"), tmp_path / "progress.json")
    (report,) = on_threads(1, [SOUND], folder=tmp_path, seed=None)["double"]
    assert (report.verdict, report.examples, report.seed) == ("pass", 150, 0)
    assert "started again" in str(report)


def test_progress_belongs_to_the_code_that_earned_it(tmp_path):
    def scaled_by(factor):
        return [{"target": lambda x: x * factor, "inputs": [floats("n")], "reference": double}, SOUND]

    with Dying(batches=4) as executor, pytest.raises(Killed):
        oplab.campaign(scaled_by(2), executor=executor, seed=0, examples=150, folder=tmp_path)
    assert '"examples": 150, "filled"' in (tmp_path / "progress.json").read_text()
    assert on_threads(1, scaled_by(3), folder=tmp_path)["<lambda>"][0].verdict == "fail"


def test_the_digest_is_the_same_in_another_process_until_a_module_that_is_imported_late_changes(tmp_path):
    script = """
import numba
from oplab.workers.digest import digest_of
class Settings: scale = 2
compiled = numba.njit(lambda x: x)
def kernel(x):
    import helper
    return compiled(helper.f(x)) * Settings.scale
print(digest_of(kernel))
open("helper.py", "a").write("# edited")
print(digest_of(kernel))
"""
    (tmp_path / "helper.py").write_text("f = abs\n")
    first, second = (subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).split() for _ in range(2))
    assert first[0] != first[1] == second[0] != second[1]


def test_the_digest_does_not_depend_on_what_was_drawn_before():
    torch = pytest.importorskip("torch")

    def kernel(x):
        return torch.relu(x)

    before = digest_of(kernel)
    torch.rand(1), random.random()
    assert digest_of(kernel) == before is not None


def test_a_damaged_progress_file_says_so(tmp_path):
    (tmp_path / "progress.json").write_bytes(SAMPLE.read_bytes()[:50])
    with pytest.raises(oplab.FormatError, match="delete it to start again"):
        on_threads(1, [SOUND], folder=tmp_path)


def test_a_kernel_that_kills_its_workers_is_a_finding():
    def crashing(x):
        if len(x) > 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return 2 * x

    target = {"target": crashing, "inputs": [floats("n", low=0, high=0)], "reference": double}
    (report,) = oplab.campaign([target], workers=1, seed=0, examples=20)["crashing"]
    assert (report.counterexample.failure.kind, report.counterexample.inputs[0].shape) == ("crash", (3,))


@contextlib.contextmanager
def dask_executor(folder):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options, local_directory=folder) as cluster, distributed.Client(cluster) as client:
        yield client.get_executor()


@pytest.mark.parametrize("on_dask", [False, True])
def test_a_campaign_on_a_hanging_kernel_ends_and_leaves_no_worker(on_dask, tmp_path):
    def hanging(x):
        time.sleep(1000 * (len(x) > 2))
        return 2 * x

    target = {"target": hanging, "inputs": [floats("n", low=0, high=0)], "reference": double, "timeout": 0.5}
    before = set(psutil.Process().children())
    with dask_executor(tmp_path) if on_dask else contextlib.nullcontext() as executor:
        reports = oplab.campaign([target, SOUND], executor=executor, seed=0, examples=100)
    (found,) = (report.counterexample for report in reports["hanging"])
    assert (found.failure.kind, found.inputs[0].shape, reports["double"][0].verdict) == ("hang", (3,), "pass")
    assert not [each for each in set(psutil.Process().children()) - before if "oplab" in " ".join(each.cmdline())]


def test_the_users_own_pool_is_left_as_it_was():
    pool = loky.get_reusable_executor(max_workers=1)
    try:
        worker = pool.submit(os.getpid).result()
        oplab.campaign([SOUND], workers=2, seed=0, examples=20)
        assert pool.submit(os.getpid).result() == worker
    finally:
        pool.shutdown()


def test_workers_share_out_the_cores():
    def threads(x):
        return x * 0 + max(int(os.environ[f"{name}_NUM_THREADS"]) for name in ("OMP", "OPENBLAS", "MKL", "NUMBA"))

    target = {"target": threads, "inputs": [floats("3")], "reference": np.ones_like}
    assert oplab.campaign([target], workers=os.cpu_count(), seed=0, examples=20)["threads"][0].passed


def test_a_target_that_cannot_be_sent_runs_here_and_says_so():
    lock = threading.Lock()
    target = {"target": lambda x: lock and 2 * x, "inputs": [floats("n")], "reference": double}
    (report,) = oplab.campaign([target], workers=1, seed=0, examples=20)["<lambda>"]
    assert report.passed
    assert "it ran in this process" in str(report)


def test_a_dask_worker_killed_midway_costs_only_its_batch(tmp_path):
    marker, calls = tmp_path / "killed", []

    def doubling(x):
        calls.append(1)
        if len(calls) > 100 and not marker.exists():
            for process in psutil.Process().parents():
                if process.pid in dask_workers:
                    marker.touch()
                    process.kill()
        return 2 * x

    targets = [{"target": doubling, "inputs": [floats("n")], "reference": lambda x: 2 * x}]
    with dask_executor(tmp_path) as executor:
        dask_workers = set(executor._client.run(os.getpid).values())
        reports = oplab.campaign(targets, executor=executor, seed=0, examples=400)
    assert marker.exists()
    assert texts(reports) == texts(on_threads(1, targets, examples=400))
