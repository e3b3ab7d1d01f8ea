"""Finds patterns in graphs, replaces them, and removes what is dead or repeated."""

from oplab.rewrite.matching import Capture, Match, Matches, Miss
from oplab.rewrite.passes import merge_common_subexpressions, remove_dead_code
from oplab.rewrite.patterns import Pattern
from oplab.rewrite.replacing import Rewrite, replace

__all__ = [
    "Capture",
    "Match",
    "Matches",
    "Miss",
    "Pattern",
    "Rewrite",
    "merge_common_subexpressions",
    "remove_dead_code",
    "replace",
]
