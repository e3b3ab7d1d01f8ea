"""False alarms on PyTorch's operator database: each function, on its sample inputs, against itself in float64.

    python -m benchmarks.op_db [--samples 6] [--only TEXT] [--part 0/2]

It needs `expecttest`, which the database imports. Each accusation is printed with the size of the error, as measured
here without oplab, so that it can be told whether accuracy was really lost.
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

DTYPES = (torch.float32, torch.bfloat16)
OF_THE_DTYPE = ("nextafter", "frexp", "view_as_complex", "linalg.matrix_rank", "linalg.pinv", "pinverse", "hash_tensor")
"""Their definitions depend on the dtype, so float64 gives another function."""
UNDEFINED = ("empty", "new_empty", "resize", "as_strided", "jiterator")
"""Their results depend on memory that the inputs' values do not describe."""


def is_random(info: Any) -> bool:
    return "wrapper_set_seed" in getattr(getattr(info.op, "__code__", None), "co_names", ())


def calls(info: Any, dtype: torch.dtype, count: int) -> Iterator[tuple[Callable[..., Any], list[np.ndarray], list[int]]]:
    """For samples spread over those that it has: a function of the float tensors, them, and those with no gradient."""
    has_gradient = info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    torch.manual_seed(0)
    samples = list(itertools.islice(info.sample_inputs("cpu", dtype, requires_grad=has_gradient), 200))
    for sample in samples[:: max(len(samples) // count, 1)][:count]:
        flat, structure = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
        places = [at for at, x in enumerate(flat) if torch.is_tensor(x) and x.dtype == dtype]
        if not places or any(torch.is_tensor(x) and x.layout != torch.strided for x in flat):
            continue

        def function(*tensors: Any, flat: Any = flat, structure: Any = structure, places: Any = places, sample: Any = sample) -> Any:
            given = dict(zip(places, tensors, strict=True))
            # A dtype among the arguments follows the tensors'.
            others = [tensors[0].dtype if x is dtype else x.detach().clone() if torch.is_tensor(x) else x for x in flat]
            first, rest, named = pytree.tree_unflatten([given.get(at, x) for at, x in enumerate(others)], structure)
            return sample.output_process_fn_grad(info.op(first, *rest, **named))

        arrays = [np.array(to_array(flat[at]), order="C") for at in places]
        yield function, arrays, [position for position, at in enumerate(places) if not flat[at].requires_grad]


def size_of(report: oplab.Report) -> str:
    assert report.counterexample
    failure = report.counterexample.failure
    if failure.got is None or failure.expected is None or failure.got.shape != failure.expected.shape:
        return ""
    got, expected = (each.astype(np.complex128) for each in (failure.got, failure.expected))
    return f" [off by {np.nanmax(abs(got - expected)) / np.nanmax(abs(expected)):.1e} of the largest]"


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
        reports = []
        for function, arrays, frozen in calls(info, dtype, options.samples):
            adapter = from_torch(function, no_grad=frozen)
            try:
                reports.append(oplab.check(adapter, oplab.Example(*arrays), reference=adapter, seed=0, examples=1))
            except oplab.OplabError as error:
                print(f"refused  {info.full_name} {dtype}: {error}")
        samples.update(report.verdict for report in reports)
        if (accused := next((report for report in reports if report.verdict == "fail"), None)) is not None:
            print(f"accused  {info.full_name} {dtype}: {accused.summary}{size_of(accused)}", flush=True)
        functions["fail" if accused is not None else "pass" if any(reports) else "inconclusive"] += bool(reports)
    print(f"functions, by dtype: {dict(functions)}; samples: {dict(samples)}")


if __name__ == "__main__":
    with settings.using(isolate=False):
        main()
