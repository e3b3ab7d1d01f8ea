"""Where Python and a GPU would differ, the simulator sides with the GPU."""

import math

import numpy as np
import pytest
from numba import cuda, float32

import oplab

pytestmark = pytest.mark.usefixtures("simulator")


def run(body, launch, out, *inputs, **schedule):
    from oplab_kernels.cuda.simulator import Schedule, Simulation, simulating

    with simulating(Simulation(Schedule(**schedule))) as seen:
        cuda.jit(body)[launch](out, *inputs)
    return out.tolist(), seen


def test_arithmetic_gives_what_the_compiled_kernel_does(gpu):
    def body(out, x, k):
        out[0], out[1], out[2] = math.exp(x[0]), math.log(x[1]), x[0] / x[1]
        out[3], out[4] = math.sqrt(-x[0]), max(x[2], x[0])
        out[5], out[6] = k[0] + k[0], (x[0] + 1e-6) - x[0]
        out[7] = (x[0] + float32(1e-6)) - x[0]

    x, k = np.float32([100, 0, np.nan]), np.int32([2**31 - 1])
    cuda.jit(body)[128, 1](out := cuda.device_array(8), cuda.to_device(x), cuda.to_device(k))
    expected = [np.inf, -np.inf, np.inf, np.nan, 100, 2**32 - 2, (100 + 1e-6) - 100, 0]
    np.testing.assert_array_equal(out.copy_to_host(), expected)
    np.testing.assert_array_equal(run(body, (1, 1), np.empty(8), x, k)[0], expected)


def test_a_negative_index_that_is_written_out_counts_from_the_end():
    def body(out, x):
        out[-1] = x[-2]

    assert run(body, (1, 1), np.zeros(2), np.float64([5, 6]))[0] == [0, 5]


def test_each_axis_has_its_own_bounds():
    def body(out):
        out[cuda.blockIdx.y, cuda.threadIdx.x] = 1

    with pytest.raises(IndexError, match=r"thread 3 of block \(0, 0\) wrote out\[0, 3\] .* shape \[2, 3\]"):
        run(body, ((1, 2), 4), np.zeros((2, 3)))


def test_warp_functions():
    def body(out):
        lane = cuda.laneid
        out[0, lane] = cuda.shfl_up_sync(0xF, lane, 1)
        out[1, lane] = cuda.shfl_xor_sync(0xF, lane, 2)
        out[2, lane] = cuda.shfl_sync(0xF, lane, 3)
        out[3, lane] = cuda.ballot_sync(0xF, lane % 2 == 1)
        out[4, lane] = cuda.syncthreads_count(lane > 0)

    assert run(body, (1, 4), np.zeros((5, 4), int))[0] == [[0, 0, 1, 2], [2, 3, 0, 1], [3] * 4, [10] * 4, [3] * 4]


@pytest.mark.parametrize("order", ["ascending", "descending", 0])
def test_barriers_put_dynamic_shared_memory_in_order(order):
    def body(out, x):
        staged, lane = cuda.shared.array(0, float32), cuda.threadIdx.x
        staged[lane] = x[lane]
        cuda.syncthreads()
        out[lane] = staged[staged.size - 1 - lane]

    result, seen = run(body, (1, 40, 0, 160), np.zeros(40), np.arange(40, dtype="float32"), order=order)
    assert (result, seen.conflicts, seen.unwritten_read) == (list(range(39, -1, -1)), {}, "")


def test_a_grid_can_wait_for_itself():
    def body(out):
        block = cuda.blockIdx.x
        out[0, block] = block + 1
        cuda.cg.this_grid().sync()
        out[1, block] = out[0, 1 - block]

    result, seen = run(body, (2, 1), np.zeros((2, 2)))
    assert (result[1], seen.conflicts) == ([2, 1], {})


def test_threads_at_different_barriers_are_a_deadlock():
    def body(out):
        if cuda.threadIdx.x:
            cuda.syncthreads()
        else:
            cuda.syncwarp()

    with pytest.raises(RuntimeError, match="waits for ever"):
        run(body, (1, 2), np.zeros(1))


def check(kernel, **keywords):
    return oplab.check(kernel, [oplab.floats("3")], **{"out": "1", "device": "cuda-sim", "seed": 0, **keywords})


def test_a_lock_is_not_a_race():
    @cuda.jit
    def total(x, out):
        lock = cuda.shared.array(1, np.int32)
        if cuda.threadIdx.x == 0:
            lock[0] = out[0] = 0
        cuda.syncthreads()
        while cuda.atomic.cas(lock, 0, 0, 1):
            pass
        out[0] += x[cuda.threadIdx.x]
        cuda.threadfence()
        cuda.atomic.exch(lock, 0, 0)

    report = check(total, launch=(1, 3), reference=lambda x: x.sum(keepdims=True), examples=20)
    assert report.passed, report


@pytest.mark.parametrize(("threads", "verdict", "words"), [(1, "fail", "loop for ever"), (32, "inconclusive", "steps")])
def test_an_endless_loop_never_passes(threads, verdict, words, monkeypatch):
    monkeypatch.setattr("oplab.checker.engine.schedules.MOST_STEPS", 300)
    monkeypatch.setattr("oplab_kernels.cuda.simulator.host._ENDLESS_STEPS", 250)

    @cuda.jit
    def spin(x, out):
        while x.size:
            out[0] = x[0]
            if threads > 1:
                cuda.syncthreads()

    report = check(spin, launch=(1, threads), reference=lambda x: x[:1], examples=2, isolate=False)
    assert report.verdict == verdict
    assert words in report.summary


def test_kernels_inside_numbas_own_objects_are_found(no_gpu):
    add_up = cuda.reduce(lambda a, b: a + b)
    report = oplab.verify(lambda x: add_up(np.array(x)), [oplab.floats("3")], reference=np.sum, examples=3, seed=0)
    assert "simulated" in str(report)
