"""Descriptions of valid inputs. Users say what is valid; the checker picks the distribution."""

from oplab.inputs.arrays import (
    Array,
    ListOf,
    Optional,
    arrays,
    booleans,
    floats,
    indices,
    integers,
    lengths,
    lists,
    optional,
    strings,
)
from oplab.inputs.attributes import Axis, Choice, Number, axis, choice, number
from oplab.inputs.signature import Signature

__all__ = [
    "Array",
    "Axis",
    "Choice",
    "ListOf",
    "Number",
    "Optional",
    "Signature",
    "arrays",
    "axis",
    "booleans",
    "choice",
    "floats",
    "indices",
    "integers",
    "lengths",
    "lists",
    "number",
    "optional",
    "strings",
]
