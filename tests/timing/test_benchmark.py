"""What `benchmark` runs and reports. How long anything takes is never asserted."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import oplab
from oplab import ops
from oplab.operators import registry
from oplab.runtime import devices
from oplab.timing import arrays, clock, contest, sweep
from oplab.timing.results import Benchmark, Row


def benchmark(*arguments, **keywords):
    return oplab.benchmark(*arguments, **{"seconds": 1e-4, **keywords})


@pytest.fixture(autouse=True)
def short_sweep(monkeypatch):
    monkeypatch.setattr(sweep, "MARKS", sweep.MARKS[:3])
    monkeypatch.setattr(contest, "_LONGEST_CALL", np.inf)


@pytest.fixture
def scaled():
    @oplab.op(oplab.floats("n d"), out="n d", attrs={"factor": oplab.number(-1.0, 1.0)})
    def scaled(x, factor=2.0):
        return x * factor

    return scaled


def test_a_users_kernel_gets_typical_calls_of_growing_size(scaled):
    seen = set()

    @scaled.kernel("cpu")
    def _(x, out, factor):
        seen.add((x.shape, out.shape, x.flags.c_contiguous, factor))

    result = benchmark(scaled)
    assert seen == {(shape, shape, True, 2.0) for shape in [(16, 16), (64, 32), (128, 128)]}
    assert [row.nbytes for row in result.rows] == [2**11, 2**14, 2**17]
    assert all(list(row.timings) == ["cpu", "definition", "copy"] for row in result.rows)
    assert not result.skipped


def test_sizes_attributes_and_dtype_can_be_set(scaled):
    result = benchmark(scaled, sizes={"n": [3, 500], "d": 7}, attrs={"factor": 0.5}, dtype="float64")
    assert result.name == "scaled(factor=0.5)"
    assert [row.inputs for row in result.rows] == ["float64[3, 7]", "float64[500, 7]"]
    assert result.skipped == ["kernels: there is none yet; add one with @scaled.kernel('cpu')"]


def test_a_sweep_ends_where_the_limits_do(scaled):
    result = benchmark(scaled, sizes={"n": range(1, 101), "d": range(4, 13, 4)})
    assert [row.inputs for row in result.rows] == ["float32[32, 12]", "float32[100, 12]"]


def test_descriptions_or_arrays_stand_in_for_the_operators_own():
    described = benchmark(ops.rms_norm, [oplab.floats("n d"), oplab.floats("d")], sizes={"n": [2]})
    given = benchmark(ops.rms_norm, [np.ones((2, 64), "float32"), np.ones(64, "float32")])
    assert [row.inputs for row in described.rows + given.rows] == ["float32[2, 64], float32[64]"] * 2


def test_outputs_count_towards_the_size_even_without_a_shape_rule():
    outer = oplab.op(oplab.floats("n"), oplab.floats("m"), name="outer")(lambda x, y: np.outer(x, y))
    assert benchmark(outer).rows[-1].inputs == "float32[256], float32[128]"


def test_every_catalogue_operator_has_valid_calls():
    for operator in registry.catalogue():
        sizes = [sweep.bytes_moved(operator, call) for call in sweep.calls(operator, None, {}, {}, None)]
        assert len(sizes) > 1, operator.name
        assert sizes == sorted(sizes), operator.name


def test_a_contender_that_would_take_too_long_is_left_out(scaled, monkeypatch):
    scaled.kernel("cpu")(lambda x, factor: x)
    monkeypatch.setattr(contest, "_LONGEST_CALL", 0.5)
    definition = iter([0.001, 0.02])  # At this rate the next is 0.4 s, and the one after that 8 s.
    monkeypatch.setattr(sweep, "MARKS", (2**11, 2**14, 2**18))

    def race(calls, seconds, pause):
        return {name: clock.Timing((next(definition) if name == "definition" else 1e-6,)) for name in calls}

    monkeypatch.setattr(contest, "race", race)
    result = benchmark(scaled)
    assert ["definition" in row.timings for row in result.rows] == [True, True, False]
    assert result.skipped == ["definition: too slow from 262 kB; raise seconds= to wait for it"]


def test_a_missing_gpu_is_reported_and_never_simulated(monkeypatch):
    monkeypatch.setattr(devices, "problem_with", lambda device: None if device == "cpu" else "no GPU was found")
    result = benchmark(ops.relu)
    assert (result.contenders, result.skipped) == (["cpu", "definition", "copy"], ["cuda: no GPU was found"])
    with pytest.raises(oplab.DeviceError, match="no GPU was found"):
        benchmark(ops.relu, device="cuda")
    with pytest.raises(oplab.DeviceError, match="simulator's speed"):
        benchmark(ops.relu, device="cuda-sim")


def test_a_call_on_a_device_gets_its_arrays_and_is_waited_for(scaled, monkeypatch):
    if problem := devices.problem_with("cuda-sim"):
        pytest.skip(problem)
    events = []
    scaled.kernel("cuda")(lambda x, out: events.append((x.copy_to_host().tolist(), out.shape)))
    monkeypatch.setattr(devices, "synchronize", events.append)
    contender = arrays.OperatorKernel(scaled, scaled.kernels["cuda"], "cuda-sim")
    contender.forward(oplab.Example(np.float32([[5]]), attrs={"factor": 1}))()
    contender.copy(16)()
    assert events == [([[5]], (1, 1)), "cuda-sim", "cuda-sim"]


@pytest.mark.gpu
def test_on_a_gpu():
    if problem := devices.problem_with("cuda"):
        pytest.skip(problem)
    assert set(benchmark(ops.relu).contenders) == {"cpu", "cuda", "definition", "copy", "cuda copy"}


def test_the_warm_up_is_not_a_sample(monkeypatch):
    now, costs = [0.0], iter([100, *[1] * 99])
    timer = clock.timeit.Timer
    monkeypatch.setattr(clock.timeit, "Timer", lambda call: timer(call, timer=lambda: now[0]))
    timing = clock.race({"compiles": lambda: now.__setitem__(0, now[0] + next(costs))}, 5)["compiles"]
    assert timing.samples == (1,) * 5


COPIES = {"cpu": "copy"}
RESULT = Benchmark(
    "<b>$twice$",
    [
        Row("float32[8]", 64, {"cpu": clock.Timing((1e-6, 2e-6, 3e-6)), "copy": clock.Timing((5e-7,))}, COPIES),
        Row("float32[1000]", 8000, {"cpu": clock.Timing((0.004,)), "copy": clock.Timing((0.002,))}, COPIES),
    ],
    ["cuda: no GPU was found"],
)


def test_it_prints_as_a_table():
    assert str(RESULT).splitlines() == [
        "<b>$twice$",
        "inputs         in + out           cpu         copy    cpu bandwidth",
        "float32[8]         64 B  2.00 µs ±25%   500 ns ±0%  32.0 MB/s (25%)",
        "float32[1000]   8.00 kB   4.00 ms ±0%  2.00 ms ±0%  2.00 MB/s (50%)",
        "skipped  cuda: no GPU was found",
    ]


def test_it_plots_bandwidth_against_size():
    lines = {line.get_label(): line.get_xydata() for line in RESULT.plot().axes[0].lines}
    np.testing.assert_allclose(lines["cpu: 50% of copy at 8.00 kB"], [[64, 0.032], [8000, 0.002]])
    assert list(lines)[1:] == ["copy"]


def test_a_notebook_shows_both_and_a_name_stays_text():
    page = ElementTree.fromstring(RESULT._repr_mimebundle_()["text/html"].partition("</style>")[2])
    assert page.find(".//{*}svg") is not None
    assert {"<b>$twice$", "2.00 µs ±25%", "cuda: no GPU was found"} <= set(page.itertext())


def test_matplotlib_loads_only_for_a_plot():
    script = """
import sys, oplab
print(oplab.benchmark(oplab.op(oplab.floats("4"), name="same")(lambda x: x), seconds=1e-4))
assert "matplotlib" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, timeout=120)


@pytest.mark.parametrize(
    ("arguments", "keywords", "words"),
    [
        ([np.sum], {}, "benchmark: what inputs does sum take"),
        ([3], {}, "benchmark: target must be a function"),
        ([ops.relu], {"order": 2}, "order must be 1, or 0"),
        ([ops.relu], {"out": "n"}, "leave out out="),
        ([ops.relu, "x.npy"], {}, "inputs must be a list"),
        ([ops.relu], {"seconds": 0}, "seconds must be a number above 0"),
        ([ops.rms_norm], {"sizes": {"rows": 3}}, "'rows'.* are: n, d"),
        ([ops.rms_norm], {"attrs": {"epsilon": 3}}, "no attribute 'epsilon'"),
        ([ops.rms_norm], {"attrs": {"eps": -1}}, "rms_norm: eps is -1"),
        ([ops.relu, [np.ones(3)]], {"dtype": "float16"}, "leave out sizes= and dtype="),
        ([ops.relu], {"device": "tpu"}, "'tpu' is not a device"),
    ],
)
def test_bad_arguments_are_refused(arguments, keywords, words):
    with pytest.raises(oplab.OplabError, match=words):
        benchmark(*arguments, **keywords)
