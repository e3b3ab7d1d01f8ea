"""What stays true of given arrays as they are varied."""

import ctypes
import ctypes.util
import time

import numpy as np
import pytest

import oplab
from oplab import floats, integers, ops
from tests.checker.kernels import normal


def calls_on(inputs, examples=60, **keywords):
    seen = []

    def reference(*arguments):
        if isinstance(arguments[0], np.ndarray):
            seen.append(arguments)
        return np.float32([1])

    options = {"seed": 0, "examples": examples, "isolate": False, **keywords}
    assert oplab.check(lambda *_: np.float32([1]), inputs, reference=reference, **options).passed
    return seen


def test_equal_sizes_stay_equal_and_numbers_follow_them():
    seen = calls_on([normal(6, 20), normal(20), normal(1, 6), 120, (20,), 7])
    assert len({x.shape for x, *_ in seen}) > 15
    for x, weight, row, count, shape, other in seen:
        assert (weight.shape, row.shape, count, shape, other) == (x.shape[1:], (1, len(x)), x.size, x.shape[1:], 7)


@pytest.mark.parametrize("vary", ["values", "layouts", "sizes"])
def test_only_what_is_named_is_varied(vary):
    given, seen = normal(6, 20), []
    oplab.verify(
        lambda x: seen.append(x) or 2 * x,
        [given],
        reference=lambda x: x + x,
        vary=vary,
        examples=30,
        seed=0,
        isolate=False,
    )
    known = np.concatenate([given, (given.astype(float) * 0.75).astype("float32")])
    changes = {
        "values": any(not np.isin(x, known).all() for x in seen),
        "layouts": any(not x.flags.c_contiguous for x in seen),
        "sizes": any(x.shape != given.shape for x in seen),
    }
    assert [name for name, changed in changes.items() if changed] == [vary]


def test_indices_stay_valid_and_keep_their_ignored_value():
    seen = calls_on([normal(9, 30), np.int64([29, 3, -100, 3, 0, 7, 8, 1, 2])])
    assert all(((targets == -100) | ((targets >= 0) & (targets < x.shape[1]))).all() for x, targets in seen)
    assert len({x.shape[1] for x, _ in seen}) > 5


def test_cumulative_lengths_stay_so_and_under_a_number_that_may_be_their_longest():
    seen = calls_on([normal(21, 5), np.int32([0, 4, 13, 21]), normal(3), 9])
    assert len({len(x) for x, *_ in seen}) > 5
    for x, starts, by_sequence, longest in seen:
        assert (starts[0], starts[-1], len(starts)) == (0, len(x), len(by_sequence) + 1)
        assert 1 <= np.diff(starts).min() <= np.diff(starts).max() <= longest


def test_a_block_table_and_its_lengths_are_kept_with_all_that_may_bound_them():
    table, lengths = np.int32([[4, 9, 1], [0, 7, 11]]), np.int32([20, 13])
    for cache, own_table, own_lengths in calls_on([normal(12, 8, 5), table, lengths]):
        assert np.array_equal(own_table, table)
        assert np.array_equal(own_lengths, lengths)
        assert len(cache) > table.max()
        assert table.shape[1] * cache.shape[1] >= lengths.max()


def test_a_share_of_a_row_is_never_left_to_be_broadcast():
    seen = [(x.shape[1], half.shape[1]) for x, half in calls_on([normal(5, 12), normal(5, 6)])]
    assert len(set(seen)) > 5
    assert all(whole <= 2 for whole, half in seen if half == 1)


def test_masks_and_probabilities_keep_their_structure():
    causal = np.where(np.tri(7), 0, -np.inf).astype("float32")
    shares = np.random.default_rng(0).dirichlet(np.ones(5), 7).astype("float32")
    for mask, padding, p in calls_on([causal, np.arange(7) < 4, shares]):
        assert np.array_equal(mask, causal[: len(mask), : len(mask)])
        assert np.array_equal(padding, np.arange(len(mask)) < 4)
        assert np.allclose(p.sum(-1), 1)


def test_a_sign_that_the_given_values_share_is_sometimes_left_unless_a_bound_holds_it():
    x = abs(normal(30))
    assert oplab.check(np.copy, [x], reference=lambda x: np.maximum(x, 0), seed=0).verdict == "fail"
    seen = calls_on([x, x], low={"x1": 0}, high={"x0": 2, "x1": 5})
    assert min(a.min() for a, _ in seen) < 0 <= min(b.min() for _, b in seen)


@pytest.mark.parametrize(("refuses", "verdict"), [(True, "pass"), (False, "fail")])
def test_a_variation_may_be_refused(refuses, verdict):
    def pairs(x):
        assert not refuses or len(x) % 2 == 0
        return x[: len(x) // 2 * 2].sum()

    assert oplab.check(pairs, [normal(8)], reference=np.sum, seed=0, examples=30).verdict == verdict


def test_an_example_is_never_varied():
    assert all(np.allclose(x, normal(5), 1e-5) for (x,) in calls_on(oplab.Example(normal(5))))


def test_a_c_function():
    copy = ctypes.CDLL(ctypes.util.find_library("c")).memmove
    options = {"out": "n", "reference": np.copy, "seed": 0, "examples": 20, "empty": False}
    assert oplab.check(copy, [floats("n")], launch=lambda x, out: (out, x, x.nbytes), **options).passed
    found = oplab.check(copy, [floats("n")], launch=lambda x, out: (out, x, x.nbytes + 4), **options).counterexample
    assert found.failure.message == "wrote outside output"


def test_no_call_starts_after_the_time_is_up(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])

    def slow(x):
        now[0] += 0.001 + x.size * 1e-3
        return 2 * x

    report = oplab.check(slow, [floats("n d")], reference=lambda x: x + x, seconds=10, seed=0, isolate=False)
    assert report.passed
    assert report.examples > 30
    assert now[0] < 11


# Descriptions


def test_sizes_that_are_related():
    inputs = [floats("n 2*k"), floats("k heads*group"), floats("heads n+1")]
    for x, y, z in calls_on(inputs, empty=False):
        assert (x.shape[1], y.shape[1] % len(z), z.shape[1]) == (2 * len(y), 0, len(x) + 1)
        assert x.size
    assert oplab.check(
        lambda x, out: np.copyto(out, x.repeat(2)),
        [floats("n")],
        out="2*n",
        reference=lambda x: x.repeat(2),
        examples=20,
    ).passed


def test_structured_arrays_are_drawn_and_shrunk_valid():
    def require_valid(x, starts, causal, padding, p, table):
        assert (starts[0], starts[-1], len(starts)) == (0, len(x), len(padding) + 1)
        assert np.all(np.diff(starts) >= 0)
        assert np.array_equal(causal == 0, np.tri(*causal.shape))
        assert np.all(np.diff(padding.astype(int)) <= 0)
        assert padding[:, 0].all()
        assert np.allclose(p.sum(-1), 1, atol=1e-5)
        assert np.unique(table).size == table.size

    def kernel(*arguments):
        require_valid(*arguments)
        return np.float32([len(arguments[0]) > 5 and not arguments[3].all()])

    inputs = [
        floats("tokens"),
        oplab.cumulative_lengths("batch+1", total="tokens"),
        oplab.causal_mask("q k", dtype="float32"),
        oplab.padding_mask("batch k"),
        oplab.probabilities("q k"),
        oplab.block_table("batch 2", below="pages"),
    ]
    options = {"sizes": {"pages": range(1, 500)}, "empty": False, "seed": 0}
    inputs[-1] = oplab.block_table("batch 2", below="pages", sizes=options.pop("sizes"))
    found = oplab.check(kernel, inputs, reference=lambda *_: np.float32([0]), **options).counterexample
    assert found.failure.kind == "value"
    assert {"tokens is 6; 5 passes", "x3 has padding; with none it passes"} <= set(map(str, found.trigger))


def test_the_trigger_names_an_ignored_target():
    inputs = [floats("n c", low=-5, high=5), oplab.indices("n", below="c", or_value=-100)]

    def reference(x, targets):
        return np.where(targets < 0, 0, np.take_along_axis(x, np.maximum(targets, 0)[:, None], 1)[:, 0])

    found = oplab.check(
        lambda x, targets: x[np.arange(len(x)), np.maximum(targets, 0)],
        inputs,
        reference=reference,
        empty=False,
        seed=0,
    ).counterexample
    assert "targets[0] is the ignored value -100; with none it passes" in map(str, found.trigger)


def test_the_trigger_names_a_length_that_fills_its_page():
    inputs = [
        floats("blocks page", sizes={"page": 16}),
        integers("seqs", low=1, high=lambda blocks, page: blocks * page),
    ]
    found = oplab.check(
        lambda cache, lengths: lengths // 16 + 1,
        inputs,
        reference=lambda cache, lengths: -(-lengths // 16),
        empty=False,
        seed=0,
    ).counterexample
    assert any("lengths[0] is a multiple of page (16)" in str(each) for each in found.trigger)


def test_each_argument_of_an_operator_may_have_its_own_range():
    def kernel(gate, up):
        assert gate.min(initial=0) >= 0 >= up.max(initial=0)
        return ops.swiglu(gate, up)

    assert oplab.check(kernel, like=ops.swiglu, low={"gate": 0}, high={"up": 0}, examples=20, seed=0).passed


def test_indices_that_are_distinct_by_chance_repeat_unless_the_kernel_writes():
    inputs = [normal(1000, 2), np.int64([5, 901, 17, 444, 260])]
    assert any(np.unique(ids).size < ids.size for _, ids in calls_on(inputs))

    def write(table, ids):
        assert np.unique(ids).size == ids.size
        table[ids] = 0

    report = oplab.verify(write, inputs, reference=write, mutates=0, examples=30, seed=0)
    assert (report.tried["they keep"], report.skipped) == ("ids distinct", [])


def test_a_triangular_matrix_stays_so():
    assert all(np.array_equal(x, np.triu(x)) for x, _ in calls_on([np.triu(normal(6, 6)), normal(6)]))
