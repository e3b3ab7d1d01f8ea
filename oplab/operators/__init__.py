"""What an operator is, and where operators are found by name."""

from oplab.operators.defining import op
from oplab.operators.gradients import SparseGradient
from oplab.operators.kernel import Kernel
from oplab.operators.operator import Operator

__all__ = ["Kernel", "Operator", "SparseGradient", "op"]
