"""Compares the facade with the real Caffe2 on random valid calls, and runs each side's gradient nets on the other.

    python benchmarks/caffe2_agreement PYTHON [--calls 20] [--record FILE] [OPERATOR ...]

PYTHON is an interpreter that has Caffe2, such as Python 3.9 with torch 1.10.2. `--record` keeps the real results of
the first few calls on which the two agree, for tests/caffe2/test_recorded.py.
"""

from __future__ import annotations

import argparse
import collections
import gzip
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import oplab.caffe2

oplab.caffe2.install()

from caffe2.python import core  # noqa: E402
from cases import CASES  # noqa: E402
from observe import Json, attempt, backward, decoded, encoded, forward, gradient_net  # noqa: E402

RECORDED_CALLS = 3
IN_PLACE = {"ScatterWeightedSum": {0: 0}, "SpatialBN": {1: 3, 2: 4}}
"""The outputs that Caffe2 writes only over an input."""


def drawn(kind: str) -> Json:
    inputs, count, arguments = CASES[kind](kind)
    names, over = [f"x{at}" for at in range(len(inputs))], IN_PLACE.get(kind, {})
    outputs = [names[over[at]] if at in over else f"y{at}" for at in range(count)]
    op = core.CreateOperator(kind, names, outputs, **arguments)
    call: Json = {"kind": kind, "op": str(op), "inputs": dict(zip(names, map(encoded, inputs), strict=True))}
    results = call["outputs"] = attempt(forward, call)
    seeded = outputs[1:] if "WithLoss" in kind else outputs if kind == "Moments" or "Split" in kind else outputs[:1]
    if kind == "SpatialBN" and arguments["is_test"]:
        seeded = []  # Caffe2's gradient takes the variance for an inverse deviation; see docs/caffe2.md.
    is_float = "error" not in results and all(results[name]["dtype"].startswith("float") for name in seeded)
    call["seeded"] = {name: results[name] | {"items": None} for name in seeded if is_float}
    net = attempt(gradient_net, call) if call["seeded"] else {}
    if net.get("gradients"):
        call["gradients"] = attempt(backward, call, net)
        call["net"] = None if b"OplabGradient".hex() in net["net"] else net
    return call


def difference(ours: Json, theirs: Json) -> str | None:
    if "error" in ours or "error" in theirs:
        return f"oplab: {ours.get('error', 'runs')}; Caffe2: {theirs.get('error', 'runs')}"
    for name in theirs:
        if name not in ours:
            return f"oplab has none for {name}"
        a, b = decoded(ours[name]), decoded(theirs[name])
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return f"{name} is {a.dtype}{list(a.shape)}, and in Caffe2 {b.dtype}{list(b.shape)}"
        if not (np.allclose(a, b, 1e-4, 1e-4, equal_nan=True) if a.dtype.kind == "f" else np.array_equal(a, b)):
            return f"{name} is {a.ravel()[:8]}, and in Caffe2 {b.ravel()[:8]}"
    return None


def comparisons(call: Json, real: Json) -> Iterator[tuple[str, str | None]]:
    yield "outputs", difference(call["outputs"], real["outputs"])
    if real.get("gradients") and "error" not in real["gradients"]:
        yield "gradients", difference(call.get("gradients", {}), real["gradients"])
        theirs = attempt(backward, call, real["net"])
        if "is not supported" in theirs.get("error", ""):
            yield "Caffe2's nets that oplab refuses as unsupported", None
        else:
            yield "Caffe2's nets on oplab", difference(theirs, real["gradients"])
        if "through_our_net" in real:
            yield "oplab's nets on Caffe2", difference(real["through_our_net"], real["gradients"])
    elif "gradients" in call:
        yield "gradients that Caffe2 cannot give", call["gradients"].get("error")


def asked(python: str, calls: list[Json]) -> list[Json]:
    with tempfile.TemporaryDirectory() as folder:
        questions, answers = Path(folder, "calls"), Path(folder, "answers")
        questions.write_text("".join(json.dumps(call) + "\n" for call in calls))
        done = subprocess.run([python, Path(__file__).with_name("observe.py"), questions, answers], capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode())
        return list(map(json.loads, answers.read_text().splitlines()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("operators", nargs="*", default=sorted(CASES))
    parser.add_argument("--calls", type=int, default=20)
    parser.add_argument("--record", type=Path)
    options = parser.parse_args()

    calls = [drawn(kind) for kind in options.operators for _ in range(options.calls)]
    totals, faults = collections.Counter[str](), collections.defaultdict[tuple[str, str], list[str]](list)
    kept = collections.defaultdict[str, list[Any]](list)
    for call, real in zip(calls, asked(options.python, calls), strict=True):
        found = dict(comparisons(call, real))
        totals.update(found.keys())
        for what, fault in found.items():
            if fault:
                shapes = [array["shape"] for array in call["inputs"].values()]
                faults[what, call["kind"]].append(f"{fault}\n    {shapes} {' '.join(call['op'].split())}")
        if not any(found.values()):
            record = {key: call[key] for key in ("kind", "op", "inputs", "seeded")} | {"outputs": real["outputs"]}
            record |= {"gradients": real["gradients"]} if "gradients" in found else {}
            kept[call["kind"]].append(record | ({"net": real["net"]} if "Caffe2's nets on oplab" in found else {}))
    for (what, kind), messages in faults.items():
        print(f"{kind}, {what}: {len(messages)} differ. {min(messages, key=len)}")
    print(f"{len(options.operators)} operators")
    for what, count in totals.items():
        wrong = sum(len(messages) for (each, _), messages in faults.items() if each == what)
        print(f"{what}: {count} calls, {wrong} differ")
    if options.record:
        records = [record for records in kept.values() for record in records[:RECORDED_CALLS]]
        options.record.write_bytes(gzip.compress(json.dumps(records, separators=(",", ":")).encode(), mtime=0))
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
