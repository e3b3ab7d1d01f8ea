"""Scores oplab, and PyTorch's and JAX's checkers at their defaults, on tests/faults and the catalogue.

    python -m benchmarks.verdicts [--seeds 5] [--only twins|libraries|catalogue|peers ...]

A fault counts as told only if its sound twin passes the same checker. The peers do not generate inputs, so they get
ten draws of what a typical test gives them: standard normal values, contiguous, with sides of 2 to 8.
"""

import argparse
import dataclasses
import functools
import statistics
import time
import warnings

import numpy as np

import oplab
from oplab.operators import registry
from tests.faults import libraries, twins

DRAWS = 10


@dataclasses.dataclass
class BuiltIn:
    operator: oplab.Operator
    fault = None

    @property
    def name(self):
        return self.operator.name

    def check(self, seed, with_reference):
        return oplab.check(self.operator, seed=seed)


def score_oplab(cases, seeds, with_reference=True):
    faulty = found = small = sound = accused = undecided = 0
    seconds = []
    for case in cases:
        for seed in range(seeds):
            start = time.perf_counter()
            report = case.check(seed, with_reference)
            seconds.append(time.perf_counter() - start)
            if case.fault:
                faulty, found = faulty + 1, found + (report.verdict == "fail")
                small += report.verdict == "fail" and report.counterexample.example.size <= 2 * case.smallest
            else:
                sound, accused = sound + 1, accused + (report.verdict == "fail")
                undecided += report.verdict == "inconclusive"
            if report.verdict != ("fail" if case.fault else "pass"):
                print(f"    {case.name}, seed {seed}: {report.verdict}, {report.summary}", flush=True)
    return (
        f"{found} of {faulty} | {small} | {accused} of {sound} | {undecided} | "
        f"{statistics.median(seconds):.2f} s | {max(seconds):.1f} s"
    )


def typical_inputs(case, rng):
    sizes = {}

    def size(dim):
        return dim if isinstance(dim, int) else sizes.setdefault(dim, int(rng.integers(2, 9)))

    def draw(described):
        shape = tuple(map(size, described.dims))
        if described.below:
            return rng.integers(0, size(described.below), shape)
        if described.total:
            return rng.multinomial(size(described.total), np.ones(shape) / shape[0])
        if described.maker == "integers":
            return rng.integers(-10, 10, shape)
        values = rng.standard_normal(shape)
        return np.clip(abs(values) if described.low >= 0 else values, described.low, described.high)

    return [draw(described).astype(described.dtypes[0]) for described in case.inputs]


def widened(arrays):
    return [array.astype("float64") if array.dtype.kind in "fV" else array.copy() for array in arrays]


def values_of(case, inputs):
    """The kernel's result and the reference's, rounded alike."""
    got = np.array(case.forward(*(array.copy() for array in inputs)))
    return got, np.array(case.reference(*widened(inputs))).astype(got.dtype)


def with_torch(case, inputs, in_float64):
    import torch

    def tensor(array):
        return torch.from_numpy(array.astype("f4")).bfloat16() if array.dtype.kind == "V" else torch.from_numpy(array)

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, *tensors):
            context.inputs = tuple(each.detach().numpy().copy() for each in tensors)
            context.output = np.array(case.forward(*context.inputs))
            return tensor(context.output.copy())

        @staticmethod
        def backward(context, grad):
            gradients = case.backward(grad.numpy(), context.output, context.inputs)
            return tuple(None if each is None else tensor(np.array(each)) for each in gradients)

    torch.testing.assert_close(*map(tensor, values_of(case, inputs)), equal_nan=True)
    if case.backward:
        tensors = map(tensor, widened(inputs) if in_float64 else inputs)
        torch.autograd.gradcheck(Function.apply, [each.requires_grad_(each.is_floating_point()) for each in tensors])


def with_jax(case, inputs):
    import jax
    from jax._src.public_test_util import check_close
    from jax.test_util import check_grads

    positions = [position for position, array in enumerate(inputs) if array.dtype.kind == "f"]

    def arguments(floats):
        given = dict(zip(positions, floats, strict=True))
        return tuple(np.array(given.get(position, array)) for position, array in enumerate(inputs))

    def forward(*floats):
        return jax.numpy.asarray(case.forward(*arguments(floats)))

    def backward(floats, grad):
        gradients = case.backward(np.array(grad), np.array(forward(*floats)), arguments(floats))
        return tuple(jax.numpy.asarray(gradients[position]) for position in positions)

    check_close(*values_of(case, inputs))
    if case.backward:
        function = jax.custom_vjp(forward)
        function.defvjp(lambda *floats: (forward(*floats), floats), backward)
        check_grads(function, [inputs[position] for position in positions], order=1, modes=["rev"])


def score_peer(checker):
    def objects(case):
        rng = np.random.default_rng(0)
        draws = [typical_inputs(case, rng) for _ in range(DRAWS)]
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                for inputs in draws:
                    checker(case, inputs)
        except Exception:
            return True
        return False

    objections = {case.name: objects(case) for case in twins.CASES}
    faulty = [case.name for case in twins.CASES if case.fault]
    sound = [case.name for case in twins.CASES if not case.fault]
    told = sum(objections[name] and not objections.get(name.partition("/")[0]) for name in faulty)
    return f"{told} of {len(faulty)} | {sum(objections[name] for name in sound)} of {len(sound)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=5)
    parts = ["twins", "libraries", "catalogue", "peers"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    gradients = [case for case in twins.CASES if case.backward and case.fault != "forward"]
    print("| Cases | Faults found | Small | False alarms | Inconclusive | Median | Slowest |\n" + "| --- " * 7 + "|")
    for part, label, cases, with_reference in (
        ("twins", "Twins", twins.CASES, True),
        ("twins", "Twins, gradients with no reference", gradients, False),
        ("libraries", "NumPy and SciPy", libraries.CASES, True),
        ("catalogue", "The catalogue", list(map(BuiltIn, registry.catalogue())), True),
    ):
        if part in options.only:
            print(f"| {label} | {score_oplab(cases, options.seeds, with_reference)} |", flush=True)
    if "peers" in options.only:
        print("\n| Checker | Faults told from their twins | False alarms |\n| --- | --- | --- |")
        for name, checker in {
            "PyTorch: `assert_close`, `gradcheck` on a float64 build": functools.partial(with_torch, in_float64=True),
            "PyTorch: the same on the float32 kernel": functools.partial(with_torch, in_float64=False),
            "JAX: `check_close`, `check_grads`": with_jax,
        }.items():
            print(f"| {name} | {score_peer(checker)} |", flush=True)


if __name__ == "__main__":
    main()
