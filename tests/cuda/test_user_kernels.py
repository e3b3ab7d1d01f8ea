"""A user's own `@cuda.jit` kernel, checked without a GPU."""

import os
import subprocess
import sys
import traceback

import numpy as np
import pytest
from numba import cuda

import oplab
from oplab import floats
from tests.cuda import kernels

pytestmark = pytest.mark.usefixtures("simulator")
SMALL = {
    kernels.running_total: {"n": range(40)},
    kernels.row_sum: {"n": range(3), "d": range(70)},
    kernels.warp_max: {"n": range(3), "d": range(70)},
    kernels.matmul: {"m": range(6), "k": range(10), "n": range(6)},
}


def check(maker, fault=None, **keywords):
    kernel, usual = maker(fault)
    return oplab.check(kernel, **{"device": "cuda-sim", "seed": 0, "sizes": SMALL.get(maker), **usual, **keywords})


FAULTS = [
    (kernels.softplus, "overflow", "nonfinite", "inf where the reference has 89.0", (1,)),
    (kernels.softplus, "past the end", "bounds", "thread 1 of block 0 read x[1] on line", (1,)),
    (kernels.softplus, "last cell", "unwritten", "output[0] was never written", (1,)),
    (kernels.difference, "negative", "bounds", "thread 0 of block 0 read x[-1] on line", (1,)),
    (kernels.running_total, "stride", "value", "depends on the launch shape", (6,)),
    (kernels.row_sum, "barrier", "value", "with no cuda.syncthreads() between them", (1, 4)),
    (kernels.row_sum, "stale shared", "value", "read partial[0] on line", (1, 0)),
    (kernels.matmul, "second barrier", "value", "depends on the order of threads", (1, 5)),
    (kernels.warp_max, "half a warp", "value", "where the reference has", (1, 17)),
    (kernels.scatter_add, "atomic", "value", "depends on the order of threads", (1,)),
]


@pytest.mark.parametrize(("maker", "fault", "kind", "words", "shape"), FAULTS, ids=[each[1] for each in FAULTS])
def test_a_fault_is_found_named_and_shrunk(maker, fault, kind, words, shape):
    found = check(maker, fault).counterexample
    assert (found.failure.kind, found.inputs[0].shape) == (kind, shape)
    assert words in found.failure.message
    assert "simulated" in str(found)


@pytest.mark.parametrize("maker", dict.fromkeys(each[0] for each in FAULTS), ids=lambda maker: maker.__name__)
def test_its_sound_twin_passes(maker):
    report = check(maker, examples=15)
    assert report.passed, report
    assert "no GPU ran it" in str(report)


def test_a_race_shows_the_wrong_result_beside_the_right_one():
    x = np.ones((2, 8), "float32")
    failure = check(
        kernels.row_sum, "barrier", inputs=oplab.Example(x), sizes=None, out=lambda x: x[:, 0]
    ).counterexample.steps[0]
    assert failure.expected.tolist() == [8, 8] != failure.got.tolist()


def test_blocks_that_race_are_not_told_to_add_a_barrier():
    @cuda.jit
    def total(x, out):
        if cuda.blockIdx.x == 0:
            out[0] = 0
        out[0] += x[cuda.blockIdx.x]

    report = oplab.check(total, [floats("2")], out="1", launch=(2, 1), device="cuda-sim", seed=0)
    assert "an atomic or a second launch" in report.summary


def test_threads_that_write_the_same_value_do_not_race():
    @cuda.jit
    def any_negative(x, out):
        if cuda.threadIdx.x == 0:
            out[0] = 0
        cuda.syncthreads()
        if x[cuda.threadIdx.x] < 0:
            out[0] = 1

    def reference(x):
        return (x < 0).any(keepdims=True).astype(x.dtype)

    oplab.verify(any_negative, [floats("8")], out="1", launch=(1, 8), reference=reference, device="cuda-sim", seed=0)


def test_the_simulator_is_the_default_without_a_gpu(no_gpu):
    assert "simulated" in str(check(kernels.difference, device=None, examples=5))


def test_on_a_gpu_the_report_says_what_was_not_watched(gpu):
    report = check(kernels.scatter_add, device=None, examples=8, sizes={"n": range(1, 9), "k": range(40)})
    assert report.passed, report
    assert "simulated" not in str(report)
    assert "only device='cuda-sim' watches them" in str(report)


def test_what_failed_on_a_gpu_is_debugged_on_the_simulator(gpu, simulator):
    found = check(kernels.softplus, "last cell", device=gpu, sizes={"n": range(1, 9)}).counterexample
    assert found.failure.kind == "unwritten"
    with pytest.raises(IndexError, match="thread 1 of block 0"):
        found.debug(kernels.softplus("past the end")[0])


def test_a_kernel_that_only_python_would_run_does_not_pass(compiler):
    @cuda.jit
    def copy(x, out):
        for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
            out[i] = {"value": x[i]}["value"]

    with pytest.raises(oplab.DefinitionError, match="does not compile for a GPU"):
        oplab.check(copy, [floats("n")], out="n", reference=np.copy, device="cuda-sim", seed=0, examples=5)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"launch": None}, "say how to launch it"),
        ({"launch": 32}, "give .blocks, threads."),
        ({"device": "cpu"}, "is a CUDA kernel"),
    ],
)
def test_a_bad_request_says_what_to_write(keywords, words):
    with pytest.raises(oplab.OplabError, match=words):
        check(kernels.row_sum, **keywords)


def test_a_launch_that_no_gpu_allows_fails():
    assert "from 1 to (1024, 1024, 64)" in check(kernels.difference, launch=(1, 2048)).summary
    assert "each a whole number" in check(kernels.difference, launch=lambda x: (x.size / 32, 32)).summary


@pytest.fixture
def difference():
    @oplab.op(floats("n"), out="n", sizes={"n": range(70)})
    def difference(x):
        return np.diff(x, prepend=x.dtype.type(0))

    return difference


def test_with_one_device_the_comparison_is_skipped(difference):
    assert "devices: not compared, as only cpu has a kernel" in oplab.verify(difference, examples=5, seed=0).skipped


def test_each_kernel_of_an_operator_is_checked(difference, no_gpu):
    difference.kernel("cpu")(difference.definition)
    difference.kernel("cuda", launch=kernels.covering)(kernels.difference()[0])
    report = oplab.verify(difference, examples=10, seed=0)
    assert "difference on cpu" in report.summary
    assert "difference on cuda-sim" in report.summary
    assert not report.skipped
    assert np.asarray(difference(np.float32([1, 4]), device="cuda-sim")).tolist() == [1, 3]

    difference.kernel("cuda", launch=kernels.covering)(kernels.difference("negative")[0])
    found = oplab.check(difference, examples=10, seed=0).counterexample
    assert found.name == "difference on cuda-sim"
    with pytest.raises(IndexError, match=r"x\[-1\]"):
        found.debug()


def test_an_operator_may_launch_its_kernel_itself(difference, device):
    kernel = kernels.difference()[0]

    @difference.kernel("cuda")
    def _(x, out):
        if x.size:
            kernel[kernels.covering(x)](x, out)

    oplab.verify(difference, device=device, examples=8, seed=0)


def test_the_catalogue_is_simulated_only_on_request(no_gpu):
    report = oplab.verify(oplab.ops.negative, examples=5, seed=0)
    assert "the cuda kernel was not run, as no GPU was found" in "".join(report.skipped)
    assert "simulated" not in "".join(report.notes)


def test_a_backward_kernel_is_checked_too():
    @cuda.jit
    def slope(grad, x, out):
        for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
            out[i] = grad[i] * x[i]

    def backward(grad, output, inputs):
        slope[2, 4](np.array(grad), np.array(inputs[0]), out := np.empty(grad.shape, grad.dtype))
        return (out,)

    keywords = {"backward": backward, "device": "cuda-sim", "sizes": {"n": range(1, 20)}, "examples": 10, "seed": 0}
    assert oplab.check(lambda x: x * x / 2, [floats("n")], **keywords).passed
    assert oplab.check(lambda x: x * x, [floats("n")], **keywords).counterexample.failure.part == "backward"


def test_debugging_stops_at_the_line_of_a_bad_index():
    found = check(kernels.softplus, "past the end").counterexample
    assert "v = x[i]" in found.failure.traceback
    assert "scheduler.py" not in found.failure.traceback
    with pytest.raises(IndexError) as caught:
        found.debug()
    frame, _ = [*traceback.walk_tb(caught.tb)][-1]
    assert (frame.f_code.co_name, frame.f_locals["i"]) == ("softplus", 1)


def test_debugging_runs_once_in_the_order_that_goes_wrong(capsys):
    @cuda.jit
    def shift(x, out):
        staged, lane = cuda.shared.array(2, np.float32), cuda.threadIdx.x
        staged[lane] = 0
        cuda.syncthreads()
        staged[lane] = x[lane]
        out[lane] = staged[0]
        print(lane)

    keywords = {"out": "2", "launch": (1, 2), "reference": lambda x: x[[0, 0]], "device": "cuda-sim"}
    found = oplab.check(shift, [floats("2")], **keywords, seed=0).counterexample
    capsys.readouterr()
    assert found.debug().tolist() == found.failure.got.tolist() != found.failure.expected.tolist()
    assert sorted(capsys.readouterr().out.split()) == ["0", "1"]


def test_numbas_own_simulator_setting_hides_the_types_and_the_report_says_so():
    code = (
        "import oplab; from tests.cuda.kernels import row_sum\n"
        "for fault in None, 'barrier':\n"
        "    kernel, keywords = row_sum(fault)\n"
        "    print(oplab.check(kernel, **keywords, sizes={'n': 1, 'd': 8}, examples=5, seed=0))"
    )
    environment = os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.stdout.startswith("INCONCLUSIVE"), done.stderr
    assert "NUMBA_ENABLE_CUDASIM is set" in done.stdout
    assert (done.stdout.count("INCONCLUSIVE"), "unset it" in done.stdout) == (2, True)
