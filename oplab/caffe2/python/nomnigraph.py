"""Caffe2's interface for editing and matching nets."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from oplab.caffe2.conversion import as_net, boundary
from oplab.caffe2.dataflow import Annotation, NeuralNetData, NeuralNetOperator, NNGraph, NodeRef, digraph, draw
from oplab.caffe2.errors import Caffe2Error, missing_names
from oplab.caffe2.nets import Net
from oplab.caffe2.proto.caffe2_pb2 import DeviceOption, NetDef, OperatorDef

__all__ = ["Annotation", "Data", "Graph", "NNMatchGraph", "NNModule", "NNSubgraph", "NeuralNetData"]
__all__ += ["NeuralNetOperator", "Operator", "render"]
__getattr__ = missing_names(__name__)

Operator, Data = NeuralNetOperator, NeuralNetData


def render(s: Any) -> None:
    """Prints a graph as Graphviz source."""
    print(s)


@dataclass(eq=False)
class _Vertex:
    content: Any
    strict: bool = False
    heads: list[_Vertex] = field(default_factory=list)


class Graph:
    """Any objects, joined by edges."""

    def __init__(self) -> None:
        self._vertices: list[_Vertex] = []

    def createNode(self, content: Any) -> _Vertex:
        self._vertices.append(_Vertex(content))
        return self._vertices[-1]

    def createEdge(self, tail: _Vertex, head: _Vertex) -> None:
        tail.heads.append(head)

    def getMutableNodes(self) -> list[_Vertex]:
        return list(self._vertices)

    def __str__(self) -> str:
        edges = [(tail, head) for tail in self._vertices for head in tail.heads]
        return digraph({vertex: str(vertex.content) for vertex in self._vertices}, edges)


class NNMatchGraph(Graph):
    """A pattern, followed along its edges from the one node that no edge enters.

    An operator matches by type, a tensor matches any tensor, and an empty node matches anything. A `strict` node must
    have exactly the pattern's outgoing edges, in order; nothing beyond any other node is looked at.
    """

    def createNode(self, content: NeuralNetOperator | NeuralNetData | None = None, strict: bool = False) -> _Vertex:
        vertex = super().createNode(content)
        vertex.strict = strict
        return vertex

    def match_at(self, node: NodeRef) -> NNSubgraph | None:
        entered = {head for vertex in self._vertices for head in vertex.heads}
        roots = [vertex for vertex in self._vertices if vertex not in entered]
        if len(roots) != 1:
            raise Caffe2Error(f"the pattern has {len(roots)} nodes that no edge enters; give it exactly one")
        found: dict[_Vertex, NodeRef] = {}
        if not _matches(roots[0], node, found):
            return None
        match = NNSubgraph(found.values())
        match.induceEdges()
        return match


def _matches(vertex: _Vertex, node: NodeRef, found: dict[_Vertex, NodeRef]) -> bool:
    if vertex in found:
        return found[vertex] is node
    found[vertex] = node
    if isinstance(vertex.content, NeuralNetOperator):
        fits = node.isOperator() and node.getName() == vertex.content.name
    else:
        fits = vertex.content is None or node.isTensor()
    if not (fits and vertex.strict):
        return fits
    heads = node.owner.after(node)
    return len(heads) == len(vertex.heads) and all(map(_matches, vertex.heads, heads, itertools.repeat(found)))


class NNSubgraph:
    def __init__(self, nodes: Iterable[NodeRef] = ()) -> None:
        self.nodes, self._has_edges = list(dict.fromkeys(nodes)), False

    def addNode(self, node: NodeRef) -> None:
        self.nodes += [] if self.hasNode(node) else [node]

    def hasNode(self, node: NodeRef) -> bool:
        return node in self.nodes

    def induceEdges(self) -> None:
        self._has_edges = True

    def __len__(self) -> int:
        return len(self.nodes)

    def __str__(self) -> str:
        return draw(self.nodes, self._has_edges)


class NNModule:
    """A net under edit. With a `device_map`, `Declare` and `Export` operators mark its inputs and outputs."""

    def __init__(self, net: Any = None, device_map: Mapping[str, DeviceOption] | None = None) -> None:
        if not isinstance(net, Net | NetDef | None):
            raise TypeError(f"NNModule takes a Net or a NetDef, got a {type(net).__name__}")
        self.dataFlow = flow = NNGraph()
        self.createNode, self.deleteNode, self.replaceNode = flow.createNode, flow.deleteNode, flow.replaceNode
        self.createEdge, self.deleteEdge = flow.createEdge, flow.deleteEdge
        proto = as_net(net or b"")
        inputs = boundary(proto)[0]
        ops = list(proto.op)
        if device_map is not None:
            if unknown := device_map.keys() - {*inputs, *(name for op in ops for name in op.output)}:
                raise Caffe2Error(f"the device map has {min(unknown)!r}, which is not a blob of the net")
            declared = [OperatorDef(type="Declare", output=[x], device_option=device_map.get(x)) for x in inputs]
            exported = [
                OperatorDef(type="Export", input=[y], device_option=device_map.get(y)) for y in proto.external_output
            ]
            ops = declared + ops + exported
        tensors: dict[str, NodeRef] = {}
        for op in ops:
            node = flow.createNode(op)
            tensors.update((name, flow.createNode(Data(name))) for name in op.input if name not in tensors)
            outputs = [flow.createNode(Data(name)) for name in op.output]
            flow.rewire(node, [tensors[name] for name in op.input], outputs)
            tensors.update(zip(op.output, outputs, strict=True))
        self._inputs = [] if device_map is not None else list(proto.external_input)
        self._outputs = [] if device_map is not None else list(proto.external_output)

    @property
    def controlFlow(self) -> list[NodeRef]:
        return self.dataFlow.in_order()

    @property
    def nodes(self) -> list[NodeRef]:
        return self.dataFlow.getMutableNodes()

    @property
    def operators(self) -> list[NodeRef]:
        return self.dataFlow.operators

    @property
    def tensors(self) -> list[NodeRef]:
        return self.dataFlow.tensors

    def createUniqueDataNode(self, prefix: str = "_unique") -> NodeRef:
        taken = {tensor.getName() for tensor in self.tensors}
        names = itertools.chain([prefix], (f"{prefix}_{count}" for count in itertools.count()))
        return self.createNode(Data(next(name for name in names if name not in taken)))

    def replaceProducer(self, tensor: NodeRef, new_producer: NodeRef) -> None:
        self.dataFlow.own(new_producer).require("Operator")
        if tensor.hasProducer():
            new_producer.take_place_of([tensor.getProducer()])
            self.deleteEdge(tensor.getProducer(), tensor)
        self.createEdge(new_producer, tensor)

    def replaceAllUsesWith(self, old_tensor: NodeRef, new_tensor: NodeRef) -> None:
        self.dataFlow.substitute(old_tensor, new_tensor, [], old_tensor.getConsumers())

    def replaceAsConsumer(self, old_consumer: NodeRef, new_consumer: NodeRef) -> None:
        if old_consumer is not new_consumer:
            inputs = new_consumer.getInputs() + old_consumer.getInputs()
            self.dataFlow.rewire(new_consumer, inputs, new_consumer.getOutputs())
            self.dataFlow.rewire(old_consumer, [], old_consumer.getOutputs())
            new_consumer.take_place_of([old_consumer])

    def deleteSubgraph(self, subgraph: NNSubgraph) -> None:
        for node in list(map(self.dataFlow.own, subgraph.nodes)):
            self.deleteNode(node)

    def replaceSubgraph(
        self, subgraph: NNSubgraph, new_node: NodeRef, inputs: Iterable[NodeRef], outputs: Iterable[NodeRef]
    ) -> None:
        """`new_node` reads `inputs` and writes `outputs`, and the rest of the subgraph is deleted."""
        inputs, outputs = [*new_node.getInputs(), *inputs], [*new_node.getOutputs(), *outputs]
        for tensor in (*inputs, *outputs):
            self.dataFlow.own(tensor).require("Tensor")
        for tensor in outputs:
            if tensor.hasProducer() and tensor.getProducer() not in (*subgraph.nodes, new_node):
                raise Caffe2Error(f"{tensor!r} is written outside the subgraph; add its producer, or leave it out")
        self.deleteSubgraph(NNSubgraph(node for node in subgraph.nodes if node not in (*inputs, *outputs, new_node)))
        self.dataFlow.rewire(new_node, inputs, outputs)
        new_node.take_place_of(subgraph.nodes)

    def match(self, pattern: NNMatchGraph) -> Iterator[NNSubgraph]:
        """Each match is looked for when it is asked for, so the graph may be edited in between."""
        for node in self.nodes:
            if node in self.dataFlow and (match := pattern.match_at(node)):
                yield match

    def convertToCaffe2Proto(self, old_proto: NetDef | None = None) -> NetDef:
        """All but the operators and the external blobs is taken from `old_proto`."""
        net = NetDef() if old_proto is None else as_net(old_proto)
        net.ClearField("op")
        for node in self.controlFlow:
            op = copy.deepcopy(node.getAnnotation().operator_def)
            op.type = node.getName()
            op.input[:], op.output[:] = ([t.getName() for t in side] for side in (node.getInputs(), node.getOutputs()))
            net.op.append(op)
        names = {tensor.getName() for tensor in self.tensors}
        net.external_input[:] = [name for name in self._inputs if name in names]
        net.external_output[:] = [name for name in self._outputs if name in names]
        return net
