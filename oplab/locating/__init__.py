"""Which submodule of a PyTorch model differs from its twin in a plain one."""

from oplab.locating.api import locate
from oplab.locating.results import Layer, Location

__all__ = ["Layer", "Location", "locate"]
