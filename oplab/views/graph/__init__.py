"""The graph view, and what a notebook shows for a graph or a workspace."""

from oplab.views.graph.blobs import workspace_bundle
from oplab.views.graph.view import GraphView, graph_bundle

__all__ = ["GraphView", "graph_bundle", "workspace_bundle"]
