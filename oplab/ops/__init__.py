"""The catalogue: one operator per idea, callable on NumPy arrays and on traced values.

Each family names its public operators in its own `__all__`. The rest, such as backward kernels, serve gradient rules.
A family never imports this package: its rules find other operators in `oplab.operators.registry.ops` when they run.
"""

# ruff: noqa: F403
from oplab.operators import Operator as _Operator
from oplab.ops.activations import *
from oplab.ops.arithmetic import *
from oplab.ops.attention import *
from oplab.ops.bits import *
from oplab.ops.broadcasting import *
from oplab.ops.convolution import *
from oplab.ops.embeddings import *
from oplab.ops.functions import *
from oplab.ops.fused import *
from oplab.ops.indexing import *
from oplab.ops.joining import *
from oplab.ops.linalg import *
from oplab.ops.log_probabilities import *
from oplab.ops.logic import *
from oplab.ops.losses import *
from oplab.ops.norms import *
from oplab.ops.packed_attention import *
from oplab.ops.padding import *
from oplab.ops.pooling import *
from oplab.ops.randomness import *
from oplab.ops.reductions import *
from oplab.ops.segments import *
from oplab.ops.selection import *
from oplab.ops.sequences import *
from oplab.ops.shapes import *
from oplab.ops.slicing import *
from oplab.ops.softmaxes import *
from oplab.ops.stacking import *
from oplab.ops.training import *
from oplab.ops.transformer import *
from oplab.ops.unit_vectors import *

# isort: split
from oplab.ops.cuda import *  # Last, as it adds kernels to the operators above.

__all__ = sorted(name for name, value in globals().items() if isinstance(value, _Operator))
