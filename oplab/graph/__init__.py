"""One graph of plain Python objects, in which each value is written once."""

from oplab.graph.analysis import Problem
from oplab.graph.graph import Graph
from oplab.graph.nodes import Node, Value

__all__ = ["Graph", "Node", "Problem", "Value"]
