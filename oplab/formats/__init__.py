"""Saved files. Importing this package loads protobuf, so other layers import it only to read or write."""

from oplab.formats.graphs import graph_from_text, graph_to_text, load_graph, save_graph
from oplab.formats.workspaces import load_workspace

__all__ = ["graph_from_text", "graph_to_text", "load_graph", "load_workspace", "save_graph"]
