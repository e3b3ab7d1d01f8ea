"""Reverse-mode gradients. One sweep over the operators' gradient rules serves arrays and graphs."""

from oplab.autodiff.functions import grad, vjp
from oplab.autodiff.graphs import gradient_graph

__all__ = ["grad", "gradient_graph", "vjp"]
