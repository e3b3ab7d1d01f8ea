"""Plants one small fault at a time in the catalogue's Numba loops, and reports the share that `check` catches.

    python -m benchmarks.mutants [--count 100] [--seed 0] [MODULE ...]

Each mutant runs in a forked process, against the operators that reach its loop. Survivors are listed: some change
nothing that a caller can see, such as the size of a block.
"""

import argparse
import ast
import collections
import contextlib
import copy
import functools
import importlib
import inspect
import multiprocessing
import pkgutil
import random
import sys
from dataclasses import dataclass

import numba
from numba.core.registry import CPUDispatcher
from oplab_kernels import cpu

import oplab
from oplab.operators import registry

OPERATORS_PER_LOOP = 3
SAMPLES = 20
PATIENCE = 120
CAUGHT, SURVIVED, NOT_COMPILED = 10, 11, 12


def faults_at(node):
    """(kind, replacement) for each way to break this node."""
    match node:
        case ast.Call(func=ast.Name(id="range"), args=[*bounds]):
            stop = min(len(bounds) - 1, 1)
            for operation in (ast.Sub(), ast.Add()):
                moved = ast.BinOp(ast.Call(ast.Name("int", ast.Load()), [bounds[stop]], []), operation, ast.Constant(1))
                yield "off-by-one bound", ast.Call(node.func, [*bounds[:stop], moved, *bounds[stop + 1 :]], [])
        case ast.Subscript(slice=ast.Tuple(elts=[*rest, a, b])) if ast.dump(a) != ast.dump(b):
            yield "swapped index", ast.Subscript(node.value, ast.Tuple([*rest, b, a], ast.Load()), node.ctx)
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult()):
            yield "dropped term", node.left
        case ast.AugAssign():
            yield "dropped term", ast.Assign([node.target], node.value, lineno=node.lineno)


@dataclass
class Mutant:
    loop: CPUDispatcher
    kind: str
    source: str
    description: str

    def plant(self):
        function = self.loop.py_func
        defined = {}
        exec(self.source, function.__globals__, defined)
        options = {key: self.loop.targetoptions[key] for key in ("error_model", "nogil")}
        function.__globals__[function.__name__] = numba.njit(**options)(defined[function.__name__])


class Replace(ast.NodeTransformer):
    def __init__(self, old, new):
        self.old, self.new = old, new

    def visit(self, node):
        return self.new if node is self.old else self.generic_visit(node)


def nodes_under(node):
    """Leaves out the address of a prefetch, which is only a hint."""
    if not (isinstance(node, ast.Call) and ast.unparse(node.func).startswith("prefetch")):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from nodes_under(child)


def mutants_of(loop):
    lines, first_line = inspect.getsourcelines(loop.py_func)
    (tree,) = ast.parse("".join(lines)).body
    tree.decorator_list = []
    for node in nodes_under(ast.Module(tree.body, [])):
        for kind, replacement in faults_at(node):
            own_tree, own_node = copy.deepcopy((tree, node))
            source = "from __future__ import annotations\n" + ast.unparse(
                Replace(own_node, replacement).visit(own_tree)
            )
            where = f"{loop.py_func.__module__.rpartition('.')[2]}.py:{first_line + node.lineno - 1}"
            yield Mutant(loop, kind, source, f"{where}  {ast.unparse(node)}  ->  {ast.unparse(replacement)}")


def loops_in(names):
    for found in pkgutil.iter_modules(cpu.__path__):
        if not names or found.name in names:
            module = importlib.import_module(f"{cpu.__name__}.{found.name}")
            for name, value in vars(module).items():
                if isinstance(value, CPUDispatcher) and (value.__module__, value.__name__) == (module.__name__, name):
                    yield value


def callers_of(loops):
    """The operators whose own kernel calls each loop. Numba shows a compiled call to a profiler under its own name."""
    wanted = {(loop.py_func.__code__.co_filename, loop.__name__): loop for loop in loops}
    callers = collections.defaultdict(dict)

    def note(operator, frame, event, argument):
        if loop := wanted.get((frame.f_code.co_filename, frame.f_code.co_name)):
            callers[loop][operator.name] = operator

    for operator in registry.catalogue():
        for seed in range(SAMPLES if "cpu" in operator.kernels else 0):
            example = oplab.sample(operator, seed=seed)
            operator(*example.inputs, **example.attrs)  # compiles, which is slow under a profiler
            sys.setprofile(functools.partial(note, operator))
            operator(*example.inputs, **example.attrs)
            sys.setprofile(None)
    return {loop: list(found.values())[:OPERATORS_PER_LOOP] for loop, found in callers.items()}


def hunt(mutant, operators, seed):
    mutant.plant()
    with contextlib.suppress(oplab.DefinitionError):
        # The mutant is planted in this process alone.
        reports = (oplab.check(operator, device="cpu", seed=seed, isolate=False) for operator in operators)
        sys.exit(CAUGHT if any(report.verdict == "fail" for report in reports) else SURVIVED)
    sys.exit(NOT_COMPILED)


def fate_of(mutant, operators, seed):
    process = multiprocessing.get_context("fork").Process(target=hunt, args=(mutant, operators, seed))
    process.start()
    process.join(PATIENCE)
    process.kill()
    process.join()
    if process.exitcode < 0:
        return "crashed or hung"  # which a check in a worker reports as a failure
    return {CAUGHT: "caught", SURVIVED: "survived", NOT_COMPILED: "did not compile"}[process.exitcode]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("modules", nargs="*", metavar="MODULE", help="files of oplab_kernels/cpu, such as softmax")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    loops = list(loops_in(options.modules))
    callers = callers_of(loops)
    mutants = [mutant for loop in loops if loop in callers for mutant in mutants_of(loop)]
    print(f"{len(mutants)} mutants of {len(callers)} loops; not reached directly:", len(loops) - len(callers))
    tally = collections.defaultdict(collections.Counter)
    for mutant in random.Random(options.seed).sample(mutants, min(options.count, len(mutants))):
        fate = fate_of(mutant, callers[mutant.loop], options.seed)
        tally[mutant.kind][fate] += 1
        if fate != "caught":
            print(f"    {fate}: {mutant.description}", flush=True)
    fates = ["caught", "crashed or hung", "survived", "did not compile"]
    print("| Fault | " + " | ".join(fates) + " | share |\n" + "| --- " * 6 + "|")
    for kind, counts in {**tally, "all": sum(tally.values(), collections.Counter())}.items():
        ran = counts.total() - counts["did not compile"]
        share = (ran - counts["survived"]) / max(ran, 1)
        print(f"| {kind} | " + " | ".join(str(counts[fate]) for fate in fates) + f" | {share:.0%} |")


if __name__ == "__main__":
    main()
