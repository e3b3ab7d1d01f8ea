"""The gradient of a graph, as a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from oplab.autodiff.sweep import Sweep
from oplab.errors import DefinitionError
from oplab.graph import Graph, Node, Value
from oplab.nesting import map_leaves
from oplab.operators import SparseGradient, registry
from oplab.runtime.tracing import Recorder
from oplab.types import is_float

Selection = int | str | Value | Sequence[int | str | Value] | None


def gradient_graph(
    graph: Graph, wrt: Selection = None, *, ones: bool = False, value: bool = False, sparse: bool = False
) -> Graph:
    """The graph's nodes, followed by backward nodes that give `x_grad` for each `x` of `wrt`: by default, float inputs.

    Each float output `y` adds an input `y_grad`, unless `ones` stand in for those. With `value`, the graph's own
    outputs come first. With `sparse`, a gradient that has only some rows comes as `[indices, values]`.
    """
    result = graph.copy()
    result.name = f"{graph.name}_grad"
    result.validate()
    for each in result.values:
        if each.type is None:
            raise DefinitionError(f"the type of {each.name!r} is not known; give the inputs types with graph.retyped")
    targets = [result.value(target.name) for target in _select(graph, wrt)]
    for target in targets:
        if not is_float(target.dtype):
            raise DefinitionError(f"{target!r} has no gradient, as it is not a float; leave it out of wrt")
    forward = result.order()
    with Recorder(result) as recorder:
        sweep = Sweep(targets, recorder.tracers)

        def visit(node: Node | None) -> None:
            recorder.origin, recorder.device = (node.name, node.device) if node else (None, None)

        for name, output in zip(result.output_names, result.output_values, strict=True):
            if is_float(output.dtype):
                visit(output.producer)
                seed = recorder.tracers(
                    output if ones else result.input(result.unique_name(f"{name}_grad"), output.type)
                )
                sweep.add(output, registry.lookup("ones_like")(seed) if ones else seed)
        sweep.run(forward, visit)
        readers = {each: node for node in reversed(forward) for each in node.input_values}
        gradients = []
        for target in targets:
            visit(readers.get(target))
            total = sweep.total(target, sparse)
            parts = [total.indices, total.values] if isinstance(total, SparseGradient) else total
            gradients.append(map_leaves(recorder.value_of, parts))
    _set_outputs(result, targets, gradients, value, bare=len(targets) == 1 and not isinstance(wrt, list | tuple))
    result.prune(keep=forward)  # Rules also compute gradients that nobody asked for.
    return result


def _select(graph: Graph, wrt: Selection) -> list[Value]:
    inputs = graph.inputs
    if wrt is None:
        targets = [each for each in inputs if is_float(each.dtype)]
    else:
        chosen = wrt if isinstance(wrt, list | tuple) else [wrt]
        for position in chosen:
            if isinstance(position, int) and not -len(inputs) <= position < len(inputs):
                raise DefinitionError(f"wrt has {position}, but {graph.name} has {len(inputs)} input(s)")
        targets = [inputs[each] if isinstance(each, int) else graph.value(each) for each in chosen]  # type: ignore[arg-type]
    if not targets:
        raise DefinitionError(f"there is nothing to differentiate {graph!r} by; give it a float input")
    return targets


def _set_outputs(graph: Graph, targets: list[Value], gradients: list[Any], value: bool, bare: bool) -> None:
    names = dict.fromkeys(graph.output_names if value else ())
    for target, gradient in zip(targets, gradients, strict=True):
        for suffix in ("_grad_indices", "_grad_values") if isinstance(gradient, list) else ("_grad",):
            name = target.name + suffix
            while name in names:
                name += "_"
            names[name] = None
    outputs = (graph.outputs, *gradients) if value else gradients[0] if bare else tuple(gradients)
    graph.set_outputs(outputs, list(names))
