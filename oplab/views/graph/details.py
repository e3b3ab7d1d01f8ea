"""What is said beside the drawing: about the selected node, the values so far, and the graph as a whole."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from oplab.checker import Report
from oplab.graph import Node, Value
from oplab.graph.folding import boundary
from oplab.graph.modules import Group, Part, classes_of, lineage, module_of, nodes_of
from oplab.graph.nodes import format_attribute
from oplab.operators.opaque import Opaque
from oplab.rewrite import Matches
from oplab.rewrite.differences import Differences
from oplab.rewrite.matching import call_of
from oplab.timing.clock import format_seconds
from oplab.views.graph.blobs import blob_table, link, tensor_of
from oplab.views.graph.layers import format_share, legend
from oplab.views.graph.scene import Scene
from oplab.views.graph.walk import Source, Walk, flaw
from oplab.views.markup import Html, badge, facts, join, tag
from oplab.views.reports import verdict_badge
from oplab.views.tensors import Tensor

_LISTED = 8
_BLOBS_LISTED = 30
_TENSORS_SHOWN = 4


def listed(items: Iterable[Any], separator: Any = ", ") -> Html:
    items = list(items)
    shown = [*items[:_LISTED], f"and {len(items) - _LISTED:,} more"] if len(items) > _LISTED + 1 else items
    return join((separator if position else "", item) for position, item in enumerate(shown))


def node_links(nodes: Iterable[Node]) -> Html:
    return listed(link("node", node.name) for node in nodes)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def about_selection(scene: Scene) -> Html:
    part = scene.selected
    if part is None:
        return _about_graph(scene)
    return _about_module(scene, part) if isinstance(part, Group) else _about_node(scene, part)


def tensors_of_selection(scene: Scene) -> list[Tensor | Html]:
    """What it read and wrote, if it has run."""
    part = scene.selected
    if part is None or not all(steps := [scene.step_of(node) for node in nodes_of(part)]):
        return []
    arrays = {name: array for step in steps if step for name, array in {**step.inputs, **step.outputs}.items()}
    sides = boundary(part) if isinstance(part, Group) else (part.input_values, part.output_values)
    reads, writes = (
        [tensor_of(v.name, arrays[v.name]) for v in [*dict.fromkeys(side)][:_TENSORS_SHOWN]] for side in sides
    )
    return [*reads, tag("span.becomes", "→"), *writes]


def _operators(nodes: Iterable[Node]) -> Html:
    operators = Counter(node.op for node in nodes).most_common()
    return listed(f"{name}{f' ({times:,})' * (times > 1)}" for name, times in operators)


def _about_graph(scene: Scene) -> Html:
    graph = scene.graph
    return join(
        tag("div.headline", tag("b", graph.name), " ", tag("span.faint", count(len(scene.order), "node"))),
        facts(
            [
                ("takes", not scene.walk and listed(map(_typed, graph.inputs), tag("br"))),
                ("returns", listed(map(_typed, graph.output_values, graph.output_names), tag("br"))),
                ("uses", _operators(scene.order)),
            ]
        ),
        tag("div.faint", "Click a node to run up to it." if scene.walk else "Click a node to inspect it."),
        bool(scene.folding.groups) and tag("div.faint", "Double-click a module to unfold or fold it."),
    )


def _typed(value: Value, name: str = "") -> Html:
    return join(name or value.name, " ", tag("span.faint.type", value.type or "?"))


def _layer(scene: Scene, name: str) -> Html:
    layer = scene.layers[name]
    share = f", error {format_share(layer.share)} times the allowance" * math.isfinite(layer.share)
    return join(verdict_badge(layer.verdict), link("node", name, name or scene.graph.name), share)


def _module_path(module: str) -> Html:
    return join(
        ("." * bool(depth), link("node", name, name.rpartition(".")[2])) for depth, name in enumerate(lineage(module))
    )


def _verdicts(scene: Scene, part: Part) -> list[tuple[str, Any]]:
    shown = scene.selected_layer
    worst = scene.layers.worst(part.module) if isinstance(part, Group) else None
    own = part.module if isinstance(part, Group) and part.module in scene.layers else shown
    rows = [("verdict", own), ("worst inside", worst if worst != own else None)]
    return [(label, _layer(scene, name)) for label, name in rows if name is not None]


def _about_module(scene: Scene, group: Group) -> Html:
    reads, writes = boundary(group)
    constants = {value: value.data for node in group.nodes for value in node.input_values if value.data is not None}
    act = "unfold" if scene.is_folded(group) else "fold"
    title = ["gradient of " * bool(group.nodes[0].origin), group.module or scene.graph.name]
    return join(
        tag(
            "div.headline",
            *(tag("b", title), " ", tag("span.faint", classes_of(scene.graph).get(group.module)), " "),
            bool(group.module) and link(act, group.module, act.capitalize()),
        ),
        facts(
            [
                *_verdicts(scene, group),
                ("inside", _module_path(group.module.rpartition(".")[0])),
                ("reads", listed(map(_typed, reads), tag("br"))),
                ("writes", listed(map(_typed, writes), tag("br"))),
                ("constants", constants and count(sum(data.size for data in constants.values()), "number")),
                ("uses", (f"{count(len(group.nodes), 'node')}: ", _operators(group.nodes))),
                ("time", _time(scene, group)),
            ]
        ),
    )


def _about_node(scene: Scene, node: Node) -> Html:
    attrs, origin = call_of(node)[1], scene.node(node.origin)
    attrs = node.operator.settings(attrs) if node.operator else attrs
    readers = dict.fromkeys(reader for value in node.output_values for reader in value.consumers)
    sources = (link("node", v.producer.name, v.name) if v.producer else v.name for v in node.input_values)
    word, fault = scene.faults.get(node.name, ("", ""))
    return join(
        tag("div.headline", tag("b", node.name), " ", node.op != node.name and tag("span.faint", node.op)),
        fault and tag("div.error", tag("b", f"{word.capitalize()}: "), tag("span.verbatim", fault)),
        facts(
            [
                *_verdicts(scene, node),
                ("module", _module_path(module_of(node))),
                ("reads", listed(sources)),
                ("writes", listed(map(_typed, node.output_values), tag("br"))),
                ("attributes", listed(f"{name}={format_attribute(value)}" for name, value in attrs.items())),
                ("device", node.device),
                (
                    "opaque",
                    isinstance(node.operator, Opaque) and f"not in the catalogue; {node.operator.framework} runs it",
                ),
                ("read by", node_links(readers)),
                ("gradient of", link("node", origin.name) if origin else node.origin),
                ("backward", node_links(scene.backward.get(node.name, ()))),
                ("time", _time(scene, node)),
                ("note", scene.highlights.get(node.name, ("", "", ""))[2]),
            ]
        ),
    )


def _time(scene: Scene, part: Part) -> Html | None:
    if scene.timings:
        seconds = scene.seconds(part)
        return join(format_seconds(seconds), tag("span.faint", f", {seconds / scene.timings.total:.0%} of a run"))
    times = [step.seconds for step in map(scene.step_of, nodes_of(part)) if step]
    return join(format_seconds(sum(times)), tag("span.faint", ", with any compilation")) if times else None


def about_blobs(scene: Scene, blobs: Mapping[str, np.ndarray], heading: str) -> Html:
    """The newest first, so that what the step wrote is in sight."""
    steps = scene.steps
    computed = [blob for step in reversed(steps[-_BLOBS_LISTED:]) for blob in step.outputs.items()][:_BLOBS_LISTED]
    earlier = sum(len(step.outputs) for step in steps) - len(computed)
    return join(
        bool(computed) and tag("div.heading", "Computed"),
        blob_table(computed, steps[-1].outputs) if computed else None,
        earlier > 0 and tag("div.faint", f"and {earlier:,} earlier"),
        tag("div.heading", heading),
        blob_table(list(blobs.items())[:_BLOBS_LISTED]),
        len(blobs) > _BLOBS_LISTED and tag("div.faint", f"and {len(blobs) - _BLOBS_LISTED:,} more"),
    )


def notice(*children: Any) -> Html:
    return tag("div.notice", *children, role="status")


def about_matches(matches: Matches) -> Html:
    ends, misses = [match.nodes[-1] for match in matches], matches.misses
    found = notice(
        badge(count(len(ends), "match", "matches"), "faint"), bool(ends) and ("ending at ", node_links(ends))
    )
    if not misses:
        return found
    label, nearest = count(len(misses), "near miss", "near misses"), misses[0]
    return join(found, notice(badge(label, "faint"), "at ", node_links([nearest.root]), f": {nearest.reason}"))


def about_gradient(scene: Scene) -> Html:
    backward = count(sum(map(len, scene.backward.values())), "backward node")
    return notice(badge(backward, "caution"), "for the sum of the outputs. Select a node to outline its other half.")


def about_rewrite(before: Scene, after: Scene, changes: Differences) -> Html:
    sizes = f"{len(before.order):,} → {count(len(after.order), 'node')}"
    counts = {word: len(getattr(changes, word)) for word in ("removed", "added", "rewired", "changed")}
    words = [f"{number:,} {word}" for word, number in counts.items() if number] + [changes.outputs]
    return notice(badge(sizes, "faint"), ", ".join(filter(None, words)) or "none changed")


def about_layers(scene: Scene) -> Html | None:
    layers = scene.layers
    if not layers:
        return None
    first, worst = layers.first_failing(scene.order), layers.worst("") or ""
    where = "first at " if first is not None else "closest at " if layers[worst].verdict == "pass" else "at "
    name = worst if first is None else first
    tally = Counter(layer.verdict for layer in layers.values())
    counts = ", ".join(f"{number:,} {verdict}" for verdict, number in tally.most_common())
    summary = where, link("node", name, name or scene.graph.name), f"; of {count(len(layers), 'module')}, {counts}"
    return join(notice(verdict_badge(layers[name].verdict), summary), legend())


def about_timings(scene: Scene) -> Html:
    assert scene.timings is not None
    slowest = node_links(sorted(scene.order, key=scene.seconds, reverse=True)[:3])
    return notice(badge(format_seconds(scene.timings.total), "faint"), "for a run. Slowest: ", slowest)


def about_flaws(walk: Walk, sources: list[Source]) -> Html:
    """A node is blamed only for a NaN or an infinity that it made."""

    def given(value: Value) -> Html:
        return join("came in with the ", "input " if value.is_input else "constant ", link("blob", value.name))

    if sources:
        first, inf = sources[0], sources[1] if len(sources) > 1 else None
        node = link("node", first.node.name)
        if first.given:
            return notice(badge(first.flaw, "wrong"), given(first.given), ", and is passed on by ", node)
        cause = inf and (("that ", given(inf.given)) if inf.given else ("from ", link("node", inf.node.name)))
        return notice(badge(first.flaw, "wrong"), "first written by ", node, cause and (", after an inf ", cause))
    held = [(" The input ", link("blob", name), f" holds {flaw(x)}.") for name, x in walk.inputs.items() if flaw(x)]
    if walk.failed:
        return notice("No node writes a NaN or an inf before ", link("node", walk.failed.name), ", which raised.", held)
    return notice("No node writes a NaN or an inf on these inputs.", held)


def about_problems(scene: Scene) -> Html | None:
    if not scene.problems:
        return None
    nodes = node_links(problem.node for problem in scene.problems if problem.node)
    return notice(badge(count(len(scene.problems), "problem"), "wrong"), nodes, bool(nodes) and ": ", scene.problems[0])


def about_report(report: Report, is_missing: bool) -> Html:
    """`is_missing` says that the node at fault is one that a rewrite removed."""
    node = report.counterexample.node if report.counterexample else None
    return notice(
        verdict_badge(report.verdict),
        node and ("without " if is_missing else "first at ", link("node", node), ", "),
        report.summary,
        report.counterexample and tag("span.faint", ". The values shown are the counterexample's."),
    )
