"""nomnigraph's graph of operator nodes and tensor nodes, whose edges are those of an `oplab.Graph`."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from oplab.caffe2.errors import Caffe2Error
from oplab.caffe2.proto.caffe2_pb2 import DeviceOption, OperatorDef
from oplab.graph import Graph, Value
from oplab.graph.analysis import ancestry
from oplab.graph.dot import labelled


@dataclass(frozen=True)
class _Named:
    name: str

    def getName(self) -> str:
        return self.name


class NeuralNetOperator(_Named):
    """What an operator node holds: its type."""


class NeuralNetData(_Named):
    """What a tensor node holds: its blob's name, which other nodes may have too."""


def _accessors(name: str) -> tuple[Any, Any]:
    return (lambda self: getattr(self, name)), (lambda self, value: setattr(self, name, value))


@dataclass
class Annotation:
    operator_def: OperatorDef = field(default_factory=OperatorDef)
    _device: str = ""
    _device_type: int = 0
    _key_node: NodeRef | None = None
    _length_node: NodeRef | None = None
    _component_levels: list[str] = field(default_factory=list)

    getDevice, setDevice = _accessors("_device")
    getDeviceType, setDeviceType = _accessors("_device_type")
    getKeyNode, setKeyNode = _accessors("_key_node")
    getLengthNode, setLengthNode = _accessors("_length_node")
    getComponentLevels, setComponentLevels = _accessors("_component_levels")

    @property
    def device_option(self) -> DeviceOption:
        return self.operator_def.device_option

    @device_option.setter
    def device_option(self, option: DeviceOption) -> None:
        self.operator_def.device_option.CopyFrom(option)

    def hasDeviceOption(self) -> bool:
        return self.operator_def.HasField("device_option")


class NodeRef:
    def __init__(self, owner: NNGraph, key: str, content: NeuralNetOperator | NeuralNetData) -> None:
        self.owner, self.key, self._content, self._annotation = owner, key, content, Annotation()
        self.rank = int(key)
        """An operator's place in the order of execution, as far as its inputs allow."""

    def take_place_of(self, others: Iterable[NodeRef]) -> None:
        """Or else it might come after an operator that overwrites one of its inputs."""
        self.rank = min([self.rank, *(other.rank for other in others if other.isOperator())])

    def isOperator(self) -> bool:
        return isinstance(self._content, NeuralNetOperator)

    def isTensor(self) -> bool:
        return not self.isOperator()

    def getName(self) -> str:
        return self._content.name

    def getType(self) -> str:
        return "Operator" if self.isOperator() else "Tensor"

    def require(self, kind: str) -> NodeRef:
        if self.getType() != kind:
            raise Caffe2Error(f"{self!r} was used where only a node of the type {kind} will do")
        return self.owner.own(self)

    def getOperator(self) -> Any:
        return self.require("Operator")._content

    def getTensor(self) -> Any:
        return self.require("Tensor")._content

    def getInputs(self) -> list[NodeRef]:
        return self.owner.before(self.require("Operator"))

    def getOutputs(self) -> list[NodeRef]:
        return self.owner.after(self.require("Operator"))

    def hasProducer(self) -> bool:
        return bool(self.owner.before(self.require("Tensor")))

    def getProducer(self) -> NodeRef:
        if not self.hasProducer():
            raise Caffe2Error(f"{self!r} has no producer; ask hasProducer() first")
        return self.owner.before(self)[0]

    def getConsumers(self) -> list[NodeRef]:
        return self.owner.after(self.require("Tensor"))

    def getOperatorPredecessors(self) -> list[NodeRef]:
        return [tensor.getProducer() for tensor in self.getInputs() if tensor.hasProducer()]

    def getOperatorSuccessors(self) -> list[NodeRef]:
        return [consumer for tensor in self.getOutputs() for consumer in tensor.getConsumers()]

    def getAnnotation(self) -> Annotation:
        return self.require("Operator")._annotation

    def setAnnotation(self, annotation: Annotation) -> None:
        self.require("Operator")._annotation = copy.copy(annotation)
        self._annotation.operator_def = copy.deepcopy(annotation.operator_def)

    name, type, operator, tensor = map(property, (getName, getType, getOperator, getTensor))
    inputs, outputs, producer, consumers = map(property, (getInputs, getOutputs, getProducer, getConsumers))
    annotation = property(getAnnotation, setAnnotation)

    def __repr__(self) -> str:
        return f"<{self.getType()} {self.getName()!r}>"


class NNGraph:
    """An operator node is a `Node`, and a tensor node a `Value` once it has an edge; each is named by its key."""

    def __init__(self) -> None:
        self._graph, self._refs, self._count = Graph(), dict[str, NodeRef](), itertools.count()

    def getMutableNodes(self) -> list[NodeRef]:
        return list(self._refs.values())

    nodes = property(getMutableNodes)

    @property
    def operators(self) -> list[NodeRef]:
        return [node for node in self._refs.values() if node.isOperator()]

    @property
    def tensors(self) -> list[NodeRef]:
        return [node for node in self._refs.values() if node.isTensor()]

    def __contains__(self, node: object) -> bool:
        return isinstance(node, NodeRef) and self._refs.get(node.key) is node

    def own(self, node: NodeRef) -> NodeRef:
        if node not in self:
            raise Caffe2Error(f"{node!r} is not a node of this graph; it was deleted, or belongs to another")
        return node

    def before(self, node: NodeRef) -> list[NodeRef]:
        if node.isOperator():
            return self._found(self._graph.node(node.key).input_values)
        return self._found([self._graph.value(node.key).producer] if node.key in self._graph else [])

    def after(self, node: NodeRef) -> list[NodeRef]:
        if node.isOperator():
            return self._found(self._graph.node(node.key).output_values)
        consumers = self._graph.value(node.key).consumers if node.key in self._graph else []
        return sorted(self._found(consumers), key=lambda consumer: consumer.rank)

    def _found(self, items: Iterable[Any]) -> list[NodeRef]:
        return [self._refs[item.name] for item in items if item is not None]

    def in_order(self) -> list[NodeRef]:
        ranked = sorted(self.operators, key=lambda node: node.rank)
        order, cyclic = ancestry(self._graph.node(node.key) for node in ranked)
        if cyclic:
            raise Caffe2Error(f"{self._found(cyclic)[0]!r} depends on its own output; delete an edge of the cycle")
        return self._found(order)

    def createNode(self, content: NeuralNetOperator | NeuralNetData | OperatorDef) -> NodeRef:
        if not isinstance(content, NeuralNetOperator | NeuralNetData | OperatorDef):
            raise TypeError(f"a node cannot hold {content!r}; pass an Operator, a Data or an OperatorDef")
        key = str(next(self._count))
        node = NodeRef(self, key, NeuralNetOperator(content.type) if isinstance(content, OperatorDef) else content)
        self._refs[key] = node
        if node.isOperator():
            self._graph.create_node(node.getName(), (), (), name=key)
        if isinstance(content, OperatorDef):
            node.setAnnotation(Annotation(content))
        return node

    def rewire(self, node: NodeRef, inputs: Iterable[NodeRef], outputs: Iterable[NodeRef]) -> None:
        """Gives an operator exactly these edges. If that is refused, nothing changes."""
        node, inputs, outputs = self.own(node).require("Operator"), list(inputs), list(outputs)
        for tensor in (*inputs, *outputs):
            self.own(tensor).require("Tensor")
        for tensor in outputs:
            if outputs.count(tensor) > 1 or self.before(tensor) not in ([], [node]):
                raise Caffe2Error(f"{tensor!r} would be written twice; use another tensor node, or replaceProducer")
        self._graph.remove(node.key)
        values = [[self._value(tensor) for tensor in side] for side in (inputs, outputs)]
        self._graph.create_node(node.getName(), values[0], tuple(values[1]), name=node.key)

    def _value(self, tensor: NodeRef) -> Value:
        return self._graph.value(tensor.key) if tensor.key in self._graph else self._graph.create_value(tensor.key)

    def createEdge(self, tail: NodeRef, head: NodeRef) -> None:
        if self.own(tail).isOperator():
            self.rewire(tail, self.before(tail), [*self.after(tail), head])
        else:
            self.rewire(head, [*head.getInputs(), tail], head.getOutputs())

    def deleteEdge(self, tail: NodeRef, head: NodeRef) -> None:
        if self.own(head) not in self.after(self.own(tail)):
            return
        node, tensor = (tail, head) if tail.isOperator() else (head, tail)
        inputs, outputs = self.before(node), self.after(node)
        (outputs if node is tail else inputs).remove(tensor)
        self.rewire(node, inputs, outputs)

    def deleteNode(self, node: NodeRef) -> None:
        if self.own(node).isOperator():
            self._graph.remove(node.key)
        else:
            for other in (*self.before(node), *self.after(node)):
                sides = self.before(other), self.after(other)
                self.rewire(other, *([tensor for tensor in side if tensor is not node] for side in sides))
        del self._refs[node.key]

    def replaceNode(self, old: NodeRef, new: NodeRef) -> None:
        """Moves every edge of `old`, which stays in the graph."""
        self.own(new).require(self.own(old).getType())
        if old is new:
            return
        if old.isOperator():
            inputs, outputs = self.before(old), self.after(old)
            self.rewire(old, [], [])
            self.rewire(new, self.before(new) + inputs, self.after(new) + outputs)
            new.take_place_of([old])
        else:
            self.substitute(old, new, self.before(old), self.after(old))

    def substitute(self, old: NodeRef, new: NodeRef, producers: list[NodeRef], consumers: list[NodeRef]) -> None:
        def swapped(tensors: list[NodeRef]) -> list[NodeRef]:
            return [new if tensor is old else tensor for tensor in tensors]

        for node in producers:
            self.rewire(node, self.before(node), swapped(self.after(node)))
        for node in consumers:
            self.rewire(node, swapped(self.before(node)), self.after(node))

    def __str__(self) -> str:
        return draw(self.getMutableNodes())


def draw(nodes: list[NodeRef], with_edges: bool = True) -> str:
    edges = [(tail, head) for tail in nodes if with_edges for head in tail.owner.after(tail)]
    return digraph({node: node.getName() for node in nodes}, edges)


def digraph(labels: Mapping[Any, str], edges: Iterable[tuple[Any, Any]]) -> str:
    """Graphviz source for these nodes, and for the edges that join two of them."""
    numbers = {node: number for number, node in enumerate(labels)}
    lines = [f"{numbers[node]} {labelled(label)}" for node, label in labels.items()]
    lines += [f"{numbers[tail]} -> {numbers[head]}" for tail, head in edges if tail in numbers and head in numbers]
    return "digraph G {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
