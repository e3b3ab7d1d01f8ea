"""Imported models: how well they agree with their frameworks, and how long they take to open.

    python benchmarks/models.py [networks] [onnx] [aten] [view]

`view` needs Playwright and Chromium, as the browser tests do. docs/models.md gives the figures.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import torch

import oplab
from oplab.nesting import leaves
from oplab.operators.opaque import Opaque

ROOT = Path(__file__).resolve().parents[1]
SAMPLES = 12
OPENINGS = 5


def opaque_nodes(graph) -> list:
    return [node for node in graph.nodes if isinstance(node.operator, Opaque)]


def networks() -> None:
    from tests.models.networks import GPT, ResNet

    torch.manual_seed(0)
    for model, x in ((ResNet().eval(), torch.randn(1, 3, 224, 224)), (GPT().eval(), torch.randint(50257, (1, 64)))):
        with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
            expected, path = model(x).numpy(), Path(folder) / "model.onnx"
            torch.onnx.export(model, (x,), path, dynamo=False)
            for way, make in (("trace", lambda: oplab.trace(model, x)), ("ONNX", lambda: oplab.load(path))):  # noqa: B023
                start = time.perf_counter()
                graph = make()
                seconds = time.perf_counter() - start
                error = np.abs(graph(x) - expected).max() / np.abs(expected).max()
                sizes = (
                    f"{len(graph.nodes)} nodes, {len(opaque_nodes(graph))} opaque, {len(graph.folded().nodes)} boxes"
                )
                print(
                    f"{type(model).__name__}, {way}: {seconds:.1f} s, {sizes}, off by {error:.1e} of the largest output"
                )


def onnx() -> None:
    from oplab.importers.onnx.table import RULES
    from tests.models import onnx_cases

    tally, covered = Counter(), set()
    with tempfile.TemporaryDirectory() as folder:
        for case in onnx_cases.node_cases():
            graph, inputs = onnx_cases.load(case, Path(folder))
            kind = "mapped" if onnx_cases.is_mapped(graph) else "opaque"
            covered |= {onnx_cases.op_type(case)} if kind == "mapped" else set()
            try:
                onnx_cases.compare(case, graph(*inputs))
                tally[kind, "pass"] += 1
            except Exception as error:
                tally[kind, "fail"] += 1
                print(f"  {case.name} ({kind}): {type(error).__name__}")
    print(f"ONNX's node tests, which map {len(covered & set(RULES))} of {len(RULES)} operators: {dict(tally)}")


class Calls(torch.nn.Module):
    """Several samples of one operator, since exporting has a fixed cost."""

    def __init__(self, function, samples):
        super().__init__()
        self.function, self.samples = function, samples

    def forward(self, *firsts):
        return [self.function(x, *each.args, **each.kwargs) for x, each in zip(firsts, self.samples, strict=True)]


def aten() -> None:
    """PyTorch's own samples of each operator that goes by the name of one in the table."""
    from torch.testing._internal.common_methods_invocations import op_db

    from oplab.importers.pytorch.table import RULES

    names = {name.split(".")[1].strip("_") for name in RULES} | {"cross_entropy", "T"}
    chosen = [info for info in op_db if info.name.rpartition(".")[2] in names and "dropout" not in info.name]
    tally = Counter()
    for info, dtype in itertools.product(chosen, (torch.float32, torch.bfloat16, torch.int64)):
        torch.manual_seed(0)
        samples = list(info.sample_inputs("cpu", dtype)) if dtype in info.supported_dtypes("cpu") else []
        samples = [each for each in samples if not each.kwargs.get("dropout_p")]
        samples = [each for each in samples if getattr(each.input, "layout", torch.strided) == torch.strided]
        if not (samples := samples[:: -(-len(samples) // SAMPLES) or 1]):
            continue
        model, inputs = Calls(info.op, samples), [each.input for each in samples]
        try:
            graph = oplab.trace(model, *inputs)
        except oplab.OplabError as error:
            tally["not traced"] += len(samples)
            print(f"  {info.name}, {dtype}: {str(error)[:100]}")
            continue
        tolerance = {"rtol": 2e-2, "atol": 2e-2} if dtype is torch.bfloat16 else {"rtol": 1e-4, "atol": 1e-4}
        for ends, results, wanted in zip(graph.outputs, graph(*leaves(inputs)), model(*inputs), strict=True):
            kind = "opaque" if opaque_nodes(graph.upto(*leaves(ends))) else "mapped"
            agrees = all(
                got.shape == want.shape
                and str(want.dtype) == f"torch.{got.dtype}"
                and np.allclose(got.astype(float), want.detach().double().numpy(), equal_nan=True, **tolerance)
                for got, want in zip(leaves(results), leaves(wanted), strict=True)
            )
            tally[kind, "pass" if agrees else "fail"] += 1
            if not agrees:
                print(f"  {info.name} {info.variant_test_name}, {dtype} ({kind}): differs")
    print(f"PyTorch's samples of {len(chosen)} operators: {dict(tally)}")


def view() -> None:
    from tests.views.jupyterlab import JupyterLab, missing_requirement

    if reason := missing_requirement():
        sys.exit(reason)
    with tempfile.TemporaryDirectory() as home, JupyterLab(home) as lab:
        lab.run(
            f"import sys; sys.path.insert(0, {str(ROOT)!r})\nimport oplab, torch\nfrom tests.models.networks import GPT"
        )
        lab.run("tokens = torch.randint(50257, (1, 64))\ngraph = oplab.trace(GPT().eval(), tokens)")
        for cell in ("graph", "oplab.views.graph_view(graph, [tokens])"):
            times = []
            for _ in range(OPENINGS):
                start = time.perf_counter()
                output = lab.run(cell)
                output.locator("g.folded").first.wait_for()
                times.append(time.perf_counter() - start)
                boxes = output.locator("g.forward").count()
                lab.run("import ipywidgets; ipywidgets.Widget.close_all()")
            print(f"`{cell}` on GPT-2: {boxes} boxes, first {times[0]:.1f} s, median {statistics.median(times):.1f} s")


def main() -> None:
    sys.path.insert(0, str(ROOT))
    parts = {each.__name__: each for each in (networks, onnx, aten, view)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)} (default: all)")
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - set(parts):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(parts)}")
    warnings.simplefilter("ignore")
    for name in chosen:
        parts[name]()


if __name__ == "__main__":
    main()
