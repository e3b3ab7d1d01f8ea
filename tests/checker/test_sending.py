"""The worker runs the code that the caller has now, or the check runs here and says so."""

import ctypes
import enum
import functools
import importlib
import os
import shutil
import subprocess
import sys
import textwrap
import threading

import numba
import numpy as np
import pytest
from hypothesis import strategies as st

import oplab
from oplab import DefinitionError, floats
from tests.checker.kernels import double

HERE = "it ran in this process"
FACTOR = 2


def check(kernel, inputs=None, **keywords):
    return oplab.check(kernel, inputs or [floats("n")], **{"reference": double, "examples": 20, "seed": 0, **keywords})


def verdict_in_a_worker(kernel):
    return check(kernel, isolate=True).verdict


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes a file of the user's, and imports it unless told not to."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    written = set()

    def write(name, text, load=True, folder=tmp_path):
        path = folder.joinpath(*name.split(".")).with_suffix(".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
        importlib.invalidate_caches()
        written.update([name, name.partition(".")[0]])
        return load and importlib.import_module(name)

    yield write
    for name in written:
        sys.modules.pop(name, None)


def test_a_module_is_checked_as_it_is_in_memory_not_as_it_is_on_disk(module):
    mine = module("mine", "def kernel(x): return 2 * x")
    assert verdict_in_a_worker(mine.kernel) == "pass"
    module("mine", "def kernel(x): return 30 * x")
    assert verdict_in_a_worker(mine.kernel) == "pass"
    assert verdict_in_a_worker(importlib.reload(mine).kernel) == "fail"


def test_a_modules_top_level_does_not_run_again(module, capsys):
    mine = module("mine", "print('loading')\ndef kernel(x): return 2 * x")
    assert verdict_in_a_worker(lambda x: mine.kernel(x)) == "pass"
    assert capsys.readouterr().out == "loading\n"


def test_a_patched_global_is_seen_however_it_is_reached(module, monkeypatch):
    inner = module("package.inner", "FACTOR = 2\ndef kernel(x): return FACTOR * x")

    def by_import(x):
        from package.inner import FACTOR

        return FACTOR * x

    def by_dotted_import(x):
        import package.inner

        return package.inner.kernel(x)

    kernels = [inner.kernel, lambda x: inner.FACTOR * x, by_import, by_dotted_import]
    kernels += [lambda x: getattr(inner, "FACTOR") * x, lambda x: globals().get("FACTOR", 2) * x]  # noqa: B009
    assert set(map(verdict_in_a_worker, kernels)) == {"pass"}
    monkeypatch.setattr(inner, "FACTOR", 3)
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert set(map(verdict_in_a_worker, kernels)) == {"fail"}


def test_a_file_that_only_the_worker_imports_is_read_again_after_an_edit(module):
    def kernel(x):
        import only_there

        return only_there.FACTOR * x

    for factor, verdict in ((2, "pass"), (30, "fail")):
        module("only_there", f"FACTOR = {factor}", load=False)
        assert verdict_in_a_worker(kernel) == verdict


def test_a_global_that_does_not_pickle_comes_from_its_file(module):
    mine = module("mine", "import threading\nLOCK = threading.Lock()\ndef kernel(x):\n    with LOCK: return 2 * x")
    report = check(mine.kernel, isolate=True)
    assert report.passed
    assert "mine.LOCK cannot be pickled" in str(report)


def test_the_folder_and_the_environment_follow_the_caller(tmp_path, monkeypatch):
    def kernel(x):
        with open("factor") as file:
            return int(file.read()) * int(os.environ["FACTOR"]) * x

    (tmp_path / "factor").write_text("1")
    monkeypatch.chdir(tmp_path)
    for factor, verdict in (("2", "pass"), ("3", "fail")):
        monkeypatch.setenv("FACTOR", factor)
        assert verdict_in_a_worker(kernel) == verdict


def test_objects_caches_and_attributes_come_back_as_the_callers_own():
    class Mode(enum.Enum):
        RIGHT = 2
        WRONG = 3

    class Kernel:
        def __call__(self, x, mode):
            return factor(mode) * x

    factor, method = functools.cache(lambda mode: mode.value), Kernel.__call__
    report = check(Kernel(), attrs={"mode": oplab.choice(*Mode)}, reference=lambda x, mode: 2 * x, isolate=True)
    assert report.counterexample.example.attrs["mode"] is Mode.WRONG
    assert Kernel.__call__ is method


def test_the_kernel_changes_only_its_copy_of_what_it_captured():
    calls = []
    assert check(lambda x: calls.append(1) or 2 * x).passed
    assert not calls
    assert check(lambda x: calls.append(1) or 2 * x, isolate=False).passed
    assert calls


def test_a_numba_kernel_is_compiled_again_when_a_global_changes(module, monkeypatch):
    source = """
        import numba
        FACTOR = 2
        helper = numba.njit(lambda x: x * x.dtype.type(FACTOR))
        kernel = numba.njit(lambda x: helper(x))
    """
    mine = module("mine", source)
    assert check(mine.kernel, [np.float32([1])], isolate=True).passed
    monkeypatch.setattr(mine, "FACTOR", 3)
    assert check(mine.kernel, oplab.Example(np.float32([1])), isolate=True).verdict == "fail"


def test_a_jitable_helper_stays_jitable():
    helper = numba.extending.register_jitable(lambda x: x + x)
    assert check(numba.njit(lambda x: helper(x)), [np.float32([1, 2])], isolate=True).passed


@pytest.fixture
def c_kernel(tmp_path):
    """Builds `y[i] = expression`, always at one path. Gives the library and a kernel that calls it."""
    if not (compiler := shutil.which("cc")):
        pytest.skip("needs a C compiler")

    def build(expression):
        loop = f"void run(float *x, float *y, long n) {{ for (long i = 0; i < n; i++) y[i] = {expression}; }}"
        source = f"static float factor = 2; void set(int value) {{ factor = value; }} {loop}"
        (path := tmp_path / "kernel.so").unlink(missing_ok=True)
        subprocess.run([compiler, "-shared", "-fPIC", "-xc", "-o", path, "-"], input=source.encode(), check=True)
        library, pointer = ctypes.CDLL(str(path)), ctypes.POINTER(ctypes.c_float)
        library.run.argtypes = [np.ctypeslib.ndpointer("float32", flags="C"), pointer, ctypes.c_long]
        return library, lambda x, y: library.run(x, y.ctypes.data_as(pointer), len(x))

    return build


def check_c(kernel, **keywords):
    return check(kernel, [floats("n", layouts="C")], out="n", **keywords)


def test_a_c_kernel_that_reads_a_null_pointer(c_kernel):
    found = check_c(c_kernel("2 * (i < 8 ? x : 0)[i]")[1], isolate=True).counterexample
    assert (found.failure.kind, found.inputs[0].shape) == ("crash", (9,))


def test_a_c_library_that_was_rebuilt_is_opened_again(c_kernel):
    for factor, verdict in ((2, "pass"), (3, "fail")):
        library, kernel = c_kernel(f"{factor} * x[i]")
        assert check_c(kernel, isolate=True).verdict == verdict
        ctypes.CDLL(None).dlclose(ctypes.c_void_p(library._handle))


def test_a_c_library_with_state_is_checked_here(c_kernel):
    library, kernel = c_kernel("factor * x[i]")
    library.set(3)
    report = check_c(kernel)
    assert (report.verdict, "has been set up by a call" in str(report)) == ("fail", True)


def test_views_still_share_their_memory():
    arena = np.zeros(4, "float32")
    factor = arena[1:2]
    assert verdict_in_a_worker(lambda x: arena.fill(2) or factor[0] * x) == "pass"


def test_the_command_line_goes_along(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["train.py", "--fast"])
    assert verdict_in_a_worker(lambda x: (3 if "--fast" in sys.argv else 2) * x) == "fail"


def test_pythons_own_wrappers():
    class Settings:
        @functools.cached_property
        def factor(self):
            return 2

    scaled = functools.singledispatch(lambda x: None)
    scaled.register(np.ndarray, lambda x: Settings().factor * x)
    assert verdict_in_a_worker(lambda x: scaled(x)) == "pass"


class TestInAClass:
    @pytest.fixture(autouse=True, params=[2])
    def _factor(self, request):
        self.request = request

    def test_a_kernel_may_use_self_and_the_request(self):
        assert verdict_in_a_worker(lambda x: self.request.param * x) == "pass"
        assert "it uses the test's SubRequest" in str(check(lambda x: self.request.node and 2 * x))


def test_importing_the_kernels_does_not_break_pickling_by_name():
    from oplab_kernels import cpu, cuda

    assert not hasattr(cpu, "expit")
    assert not hasattr(cuda, "expit")


# What cannot leave


def test_a_closure_over_a_lock_runs_here_and_says_so():
    lock = threading.Lock()
    for factor, verdict in ((2, "pass"), (3, "fail")):
        report = check(lambda x, factor=factor: lock and factor * x)
        assert report.verdict == verdict
        assert f"{HERE}, where a crash or a hang cannot be caught" in str(report)
        assert "lock, which <lambda> uses, cannot be pickled" in str(report)
    with pytest.raises(DefinitionError, match="isolate=True needs"):
        check(lambda x: lock and 2 * x, isolate=True)


def test_a_drawn_value_that_cannot_be_sent():
    report = check(lambda x, _: 2 * x, [floats("n"), st.builds(threading.Lock)], reference=lambda x, _: 2 * x)
    assert (report.verdict, HERE in str(report)) == ("pass", True)


def test_a_patched_library_is_not_checked_unpatched(monkeypatch):
    def kernel(x):
        return np.copysign(2 * x, x)

    assert HERE not in str(check(kernel))
    monkeypatch.setattr(np, "copysign", lambda x, y: x + 1)
    report = check(kernel, [np.float32([1, 2])])
    assert report.verdict == "fail"
    assert "numpy.copysign has been replaced" in str(report)


def test_a_patched_constant_of_an_installed_package(module, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(installed := tmp_path / "site-packages")
    library = module("installed_kernels", "FACTOR = 2\ndef kernel(x): return FACTOR * x", folder=installed)
    assert verdict_in_a_worker(library.kernel) == "pass"
    monkeypatch.setattr(library, "FACTOR", 3)
    report = check(library.kernel)
    assert report.verdict == "fail"
    assert "installed_kernels.FACTOR has been replaced with 3" in str(report)


def test_a_changed_operator_of_the_catalogue(monkeypatch):
    monkeypatch.setattr(oplab.ops.negative, "kernels", dict(oplab.ops.negative.kernels))
    oplab.ops.negative.kernel("cpu")(lambda x: x.copy())
    assert check(lambda x: oplab.ops.negative(x), reference=np.negative).verdict == "fail"


@pytest.mark.parametrize("in_reference", [False, True])
def test_what_is_registered_only_here_is_no_fault_of_the_kernel(in_reference):
    oplab.op(floats("n", dtype=("float32", "float64")), out="n", name="registered_here")(double)

    def by_name(x):
        return oplab.operators.registry.lookup("user.registered_here")(x)

    report = check(double, reference=by_name) if in_reference else check(by_name)
    assert (report.verdict, HERE in str(report)) == ("pass", True)


def test_a_lookup_that_fails_here_too_is_the_kernels_fault():
    report = check(lambda x: {}[len(x)])
    assert (report.verdict, HERE in str(report)) == ("fail", False)


def test_a_breakpoint_is_reached_in_this_process(monkeypatch):
    reached = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: reached.append(os.getpid()))
    report = check(lambda x: breakpoint() or 2 * x, examples=1)
    assert set(reached) == {os.getpid()}
    assert "it calls breakpoint()" in str(report)


def test_a_numba_kernel_that_was_compiled_before_a_change_is_checked_as_it_runs(module, monkeypatch):
    mine = module("mine", "import numba\nFACTOR = 3\nkernel = numba.njit(lambda x: x * x.dtype.type(FACTOR))")
    mine.kernel(np.float32([1]))
    assert HERE not in str(check(mine.kernel, oplab.Example(np.float32([1]))))
    monkeypatch.setattr(mine, "FACTOR", 2)
    report = check(mine.kernel, oplab.Example(np.float32([1])))
    assert (report.verdict, "compiled with an earlier FACTOR" in str(report)) == ("fail", True)


def test_a_skip_in_a_kernel_is_a_skip():
    with pytest.raises(pytest.skip.Exception):
        check(lambda x: pytest.skip("no such device"))
