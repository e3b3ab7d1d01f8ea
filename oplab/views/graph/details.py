"""What is said beside the drawing: about the selected node, the values so far, and the graph as a whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from oplab.checker import Report
from oplab.graph import Node, Value
from oplab.graph.nodes import format_attribute
from oplab.rewrite import Matches
from oplab.rewrite.matching import call_of
from oplab.timing.clock import format_seconds
from oplab.views.graph.blobs import blob_table, link
from oplab.views.graph.scene import Scene
from oplab.views.markup import Html, badge, facts, join, tag
from oplab.views.reports import verdict_badge

_LISTED = 8
_BLOBS_LISTED = 30


def listed(items: Iterable[Any], separator: Any = ", ") -> Html:
    items = list(items)
    shown = [*items[:_LISTED], f"and {len(items) - _LISTED:,} more"] if len(items) > _LISTED + 1 else items
    return join((separator if position else "", item) for position, item in enumerate(shown))


def node_links(nodes: Iterable[Node]) -> Html:
    return listed(link("node", node.name) for node in nodes)


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def about_graph(scene: Scene) -> Html:
    graph = scene.graph
    operators = Counter(node.op for node in scene.order).most_common()
    return join(
        tag("div.headline", tag("b", graph.name), " ", tag("span.faint", count(len(scene.order), "node"))),
        facts(
            [
                ("takes", not scene.walk and listed(map(_typed, graph.inputs), tag("br"))),
                ("returns", listed(map(_typed, graph.output_values, graph.output_names), tag("br"))),
                ("uses", listed(f"{name}{f' ({times:,})' * (times > 1)}" for name, times in operators)),
            ]
        ),
        tag("div.faint", "Click a node to run up to it." if scene.walk else "Click a node to inspect it."),
    )


def _typed(value: Value, name: str = "") -> Html:
    return join(name or value.name, " ", tag("span.faint.type", value.type or "?"))


def about_node(scene: Scene, node: Node) -> Html:
    attrs, origin = call_of(node)[1], scene.origin_of(node)
    readers = dict.fromkeys(reader for value in node.output_values for reader in value.consumers)
    sources = (link("node", v.producer.name, v.name) if v.producer else v.name for v in node.input_values)
    word, fault = scene.faults.get(node.name, ("", ""))
    return join(
        tag("div.headline", tag("b", node.name), " ", node.op != node.name and tag("span.faint", node.op)),
        fault and tag("div.error", tag("b", f"{word.capitalize()}: "), tag("span.verbatim", fault)),
        facts(
            [
                ("reads", listed(sources)),
                ("writes", listed(map(_typed, node.output_values), tag("br"))),
                ("attributes", listed(f"{name}={format_attribute(value)}" for name, value in attrs.items())),
                ("device", node.device),
                ("read by", node_links(readers)),
                ("gradient of", link("node", origin.name) if origin else node.origin),
                ("backward", node_links(scene.backward.get(node.name, ()))),
                ("time", _time(scene, node)),
                ("note", scene.highlights.get(node.name, ("", "", ""))[2]),
            ]
        ),
    )


def _time(scene: Scene, node: Node) -> Html | None:
    if scene.timings:
        seconds = scene.timings.nodes[node.name]
        return join(format_seconds(seconds), tag("span.faint", f", {seconds / scene.timings.total:.0%} of a run"))
    step = scene.step_of(node)
    return join(format_seconds(step.seconds), tag("span.faint", ", with any compilation")) if step else None


def about_blobs(scene: Scene, blobs: Mapping[str, np.ndarray]) -> Html:
    """The newest first, so that what the step wrote is in sight."""
    steps = scene.steps
    computed = [blob for step in reversed(steps[-_BLOBS_LISTED:]) for blob in step.outputs.items()][:_BLOBS_LISTED]
    earlier = sum(len(step.outputs) for step in steps) - len(computed)
    return join(
        bool(computed) and tag("div.heading", "Computed"),
        blob_table(computed, steps[-1].outputs) if computed else None,
        earlier > 0 and tag("div.faint", f"and {earlier:,} earlier"),
        tag("div.heading", "Workspace"),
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


def about_rewrite(before: Scene, after: Scene, removed: int, added: int) -> Html:
    sizes = f"{len(before.order):,} → {count(len(after.order), 'node')}"
    return notice(
        badge(sizes, "faint"), f"{removed:,} removed, {added:,} added" if removed or added else "none changed"
    )


def about_problems(scene: Scene) -> Html | None:
    if not scene.problems:
        return None
    nodes = node_links(problem.node for problem in scene.problems if problem.node)
    return notice(badge(count(len(scene.problems), "problem"), "wrong"), nodes, bool(nodes) and ": ", scene.problems[0])


def about_report(report: Report) -> Html:
    node = report.counterexample.node if report.counterexample else None
    return notice(verdict_badge(report.verdict), node and ("first at ", link("node", node), ", "), report.summary)
