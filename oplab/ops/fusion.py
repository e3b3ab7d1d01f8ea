"""Rewrites that put one of the catalogue's operators in the place of several."""

from __future__ import annotations

from oplab.ops.activations import relu
from oplab.ops.linalg import linear, linear_relu
from oplab.rewrite import Pattern, Rewrite

__all__ = ["fuse_linear_relu"]

fuse_linear_relu = Rewrite(
    Pattern(
        lambda x, weight, bias: relu(linear(x, weight, bias)),
        where=lambda match: len({node.device for node in match.nodes}) == 1,
    ),
    linear_relu,
)
"""Fuses each `linear` whose only reader is a `relu` on the same device."""
