"""Caffe2's Python interface, on oplab's operators, graphs, autodiff and checker. See `docs/caffe2.md`."""

from oplab.caffe2.conversion import to_graph, to_net
from oplab.caffe2.errors import Caffe2Error, UnsupportedError
from oplab.caffe2.importer import install

__all__ = ["Caffe2Error", "UnsupportedError", "install", "to_graph", "to_net"]
