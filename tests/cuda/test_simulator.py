"""Where Python and a GPU would differ, the simulator sides with the GPU."""

import math

import numpy as np
import pytest
from numba import cuda, float32, int32, uint32, uint64
from numba.extending import register_jitable

import oplab

pytestmark = pytest.mark.usefixtures("simulator")


def run(body, launch, out, *inputs, **schedule):
    from oplab_kernels.cuda.simulator import Schedule, Simulation, simulating

    with simulating(Simulation(Schedule(**schedule), must_compile=True)) as seen:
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


@cuda.jit(device=True)
def scaled(x, by=2):
    return x * by


@register_jitable
def high_half(a, b):
    return (a * b) >> 32


def integer_work(out, u, k, x):
    out[0] = (x[0] > 0) + (x[0] > 1)
    out[1] = (u[0] * u[0]) >> 32
    out[2] = high_half(uint32(k[1]), u[0])
    out[3] = k[0] * k[0] * k[0] * 6364136223846793005
    out[4] = int32(k[0] + 1)
    out[5] = int32(k[0]) + int32(k[0])
    out[6] = (uint64(k[1]) >> 1) + k[1]
    out[7] = k[0] // k[2] + k[0] % k[2] + k[1] // 2
    out[8] = ~(x[0] > 0) - (x[0] > 0)
    out[9] = scaled(x[1]) + 1 - scaled(x[1], by=float32(2))
    total = u[0]
    for at, each in enumerate(k):
        total = total * 31 + each ** (at + 1)
    out[10] = total
    out[11] = np.float32(x[0]).view(np.int32) ^ np.int32(k[1]).view(np.uint32)
    out[12] = abs(k[1]) + min(k[1], u[0]) + int(-x[0] / 2)


def test_integers_and_booleans_have_the_compilers_types(gpu):
    inputs = np.uint32([2**32 - 5]), np.int32([2**31 - 1, -7, 0]), np.float32([3, 2**25])
    cuda.jit(integer_work)[128, 1](out := cuda.device_array(13, np.int64), *map(cuda.to_device, inputs))
    simulated = run(integer_work, (1, 1), np.empty(13, np.int64), *inputs)[0]
    assert simulated == out.copy_to_host().tolist()
    assert simulated[:2] == [2, (2**32 - 5) ** 2 >> 32]


def test_bits_are_counted_within_the_width_of_their_type():
    def body(out, k):
        out[0], out[1], out[2] = cuda.clz(int32(k[0])), cuda.clz(k[0]), cuda.brev(uint32(k[0]))
        out[3] = cuda.popc(int32(-k[0]))

    assert run(body, (1, 1), np.empty(4, int), np.int64([1]))[0] == [31, 63, 2**31, 32]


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
        out[4, lane] = cuda.syncthreads_count(int32(lane > 0))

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


@pytest.mark.parametrize(
    ("static", "dynamic", "bounds", "words"),
    [
        (12288, 0, 32, ""),
        (16384, 0, None, "65,536 bytes of static"),
        (1, 2**20, None, "1,048,576 of dynamic"),
        (12288, 4, None, "at most 49,152"),
        (1, 0, (16, 2), "launch_bounds=16"),
    ],
)
def test_a_launch_that_a_gpu_refuses_fails(static, dynamic, bounds, words):
    @cuda.jit(launch_bounds=bounds)
    def first(x, out):
        tile = cuda.shared.array(static, float32)
        if cuda.threadIdx.x == 0:
            tile[0] = x[0]
            out[0] = tile[0]

    report = check(first, launch=(1, 32, 0, dynamic), reference=lambda x: x[:1], examples=3, isolate=False)
    assert report.verdict == ("fail" if words else "pass")
    assert words in report.summary


@cuda.jit
def negate(x, out):
    i = cuda.grid(1)
    if i < x.size:
        out[i] = -x[i]


def on_a_stream(x, out):
    negate[1, 3, cuda.stream()](x, out)


def in_place_on_the_host(x, out):
    out[:] = x
    negate[1, 3](out, out)


def by_a_list(x, out):
    negate[1, 3](cuda.to_device(x)[[0, 1, 2]], out)


@pytest.mark.parametrize(
    ("launcher", "words"), [(on_a_stream, "stream"), (in_place_on_the_host, "another argument"), (by_a_list, "by list")]
)
def test_what_is_not_simulated_never_passes_even_if_few_examples_meet_it(launcher, words):
    def mostly_plain(x):
        x, out = x.copy(), np.empty_like(x, order="C")
        (launcher if x[0] > 1 else negate[1, 3])(x, out)
        return out

    report = check(mostly_plain, out=None, reference=np.negative, examples=20, isolate=False)
    assert report.verdict == "inconclusive"
    assert words in report.summary
