"""False alarms on PyTorch's operator database: each function, on its sample inputs, against itself in float64.

    python -m benchmarks.op_db [--samples 6] [--only TEXT] [--part 0/2]

It needs `expecttest`, which the database imports. Each accusation is printed with the error of its element, and that
of the same function computed one precision up and rounded once, as measured without oplab's judge.
"""

from __future__ import annotations

import argparse
import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

import oplab
from oplab.adapters import from_torch
from oplab.checker.backends.pytorch.tensors import to_array
from oplab.checker.model import settings
from oplab.checker.model.failure import output_labels
from oplab.checker.model.precision import Precision
from oplab.nesting import leaves

DTYPES = (torch.float32, torch.bfloat16)
OF_THE_DTYPE = ("nextafter", "frexp", "view_as_complex", "linalg.matrix_rank", "linalg.pinv", "pinverse", "hash_tensor")
"""Their definitions depend on the dtype, so float64 gives another function."""
WITH_STATISTICS = ("_norm", "_legit", "_with_update", "lstsq")
"""Only their first output has a gradient, and `from_torch` takes all or none."""
UNDEFINED = ("empty", "new_empty", "resize", "as_strided", "jiterator")
"""Their results depend on memory that the inputs' values do not describe."""


def is_random(info: Any) -> bool:
    return "wrapper_set_seed" in getattr(getattr(info.op, "__code__", None), "co_names", ())


def calls(
    info: Any, dtype: torch.dtype, count: int
) -> Iterator[tuple[Callable[..., Any], list[np.ndarray], list[int]]]:
    """For samples spread over those that it has: a function of the float tensors, them, and those with no gradient."""
    has_gradient = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    samples = list(itertools.islice(info.sample_inputs("cpu", dtype, requires_grad=has_gradient), 200))
    for sample in samples[:: max(len(samples) // count, 1)][:count]:
        flat, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
        places = [at for at, x in enumerate(flat) if torch.is_tensor(x) and x.dtype == dtype]
        if not places or any(torch.is_tensor(x) and x.layout != torch.strided for x in flat):
            continue

        def function(
            *tensors: Any, flat: Any = flat, structure: Any = structure, places: Any = places, sample: Any = sample
        ) -> Any:
            # Running statistics are updated in place.
            given = {at: x if flat[at].requires_grad else x.clone() for at, x in zip(places, tensors, strict=True)}
            # A dtype among the arguments follows the tensors'.
            others = [tensors[0].dtype if x is dtype else x.detach().clone() if torch.is_tensor(x) else x for x in flat]
            first, rest, named = pytree.tree_unflatten([given.get(at, x) for at, x in enumerate(others)], structure)
            outputs = pytree.tree_leaves(sample.output_process_fn_grad(info.op(first, *rest, **named)))
            return outputs[:1] if info.name.endswith(WITH_STATISTICS) else outputs

        arrays = [np.array(to_array(flat[at]), order="C") for at in places]
        yield function, arrays, [position for position, at in enumerate(places) if not flat[at].requires_grad]


def loss_of_accuracy(function: Callable[..., Any], frozen: list[int], report: oplab.Report) -> str:
    """At the accused element, beside the same function computed one precision up and rounded once."""
    assert report.counterexample
    failure = report.counterexample.failure
    arrays = failure.example.arrays

    def rounded_once(*tensors: Any) -> Any:
        dtype = tensors[0].dtype
        outputs = function(*(x.to(torch.float32 if dtype == torch.bfloat16 else torch.float64) for x in tensors))
        return [y.to(dtype) if torch.is_tensor(y) and y.is_floating_point() else y for y in outputs]

    def element(of: Callable[..., Any], dtype: np.dtype) -> complex:
        adapter, inputs = from_torch(of, no_grad=frozen), tuple(x.astype(dtype) for x in arrays)
        if failure.position is None:
            outputs = leaves(adapter(*inputs))
            return complex(outputs[output_labels(len(outputs)).index(failure.label)][failure.index])
        upstream = [g.astype(dtype) for g in failure.example.upstream or () if g is not None]
        return complex(adapter.backward(upstream, None, inputs)[failure.position][failure.index])

    exact, dtype = element(function, np.dtype(np.float64)), arrays[0].dtype
    ulp = Precision.of(dtype).epsilon * 2.0 ** np.floor(np.log2(abs(exact) or 1))
    own, best = (abs(element(each, dtype) - exact) / ulp for each in (function, rounded_once))
    return f"off by {own:.1f} ulps, and by {best:.1f} if rounded once"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=6)
    parser.add_argument("--only", default="")
    parser.add_argument("--part", default="0/1", help="which of so many parts of the database")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    from torch.testing._internal.common_methods_invocations import op_db

    part, parts = map(int, options.part.split("/"))
    functions, samples = Counter[str](), Counter[str]()
    for info, dtype in itertools.product(op_db[part::parts], DTYPES):
        is_left_out = is_random(info) or info.name in OF_THE_DTYPE or info.name.startswith(UNDEFINED)
        if is_left_out or not {dtype, torch.float64} <= set(info.supported_dtypes("cpu")):
            continue
        if not any(text in info.full_name for text in options.only.split(",")):
            continue
        reports, losses = [], []
        for function, arrays, frozen in calls(info, dtype, options.samples):
            adapter = from_torch(function, no_grad=frozen)
            try:
                reports.append(oplab.check(adapter, oplab.Example(*arrays), reference=adapter, seed=0, examples=1))
                if reports[-1].verdict == "fail":
                    losses.append(f"{reports[-1].summary}; {loss_of_accuracy(function, frozen, reports[-1])}")
            except oplab.OplabError as error:
                print(f"refused  {info.full_name} {dtype}: {error}")
        samples.update(report.verdict for report in reports)
        if reports and not losses and not any(reports):
            print(f"inconclusive  {info.full_name} {dtype}: {reports[0].summary}", flush=True)
        if losses:
            print(f"accused  {info.full_name} {dtype}: {losses[0]}", flush=True)
        functions["fail" if losses else "pass" if any(reports) else "inconclusive"] += bool(reports)
    print(f"functions, by dtype: {dict(functions)}; samples: {dict(samples)}")


if __name__ == "__main__":
    with settings.using(isolate=False):
        main()
