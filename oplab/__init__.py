"""oplab: is this tensor operator right, and if not, what is the smallest input that shows it, and why?"""

from oplab import ops, runtime  # noqa: F401  (importing the runtime makes operators callable)
from oplab.errors import DefinitionError, DeviceError, DTypeError, FormatError, InputError, OplabError
from oplab.inputs import (
    arrays,
    axis,
    booleans,
    choice,
    floats,
    indices,
    integers,
    lengths,
    lists,
    number,
    optional,
    strings,
)
from oplab.operators import Operator, SparseGradient, op
from oplab.types import TensorType

__all__ = [
    "DTypeError",
    "DefinitionError",
    "DeviceError",
    "FormatError",
    "InputError",
    "Operator",
    "OplabError",
    "SparseGradient",
    "TensorType",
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
    "op",
    "ops",
    "optional",
    "strings",
]
