"""Plain functions of NumPy arrays, which may call Numba's compiled loops or C."""

from __future__ import annotations

import sys

from oplab.checker.backends.protocol import Backend
from oplab.checker.model.failure import NotTried


class NumPy(Backend):
    def refusal(self, error: Exception) -> NotTried | None:
        """Numba would not compile for these argument types, or has no signature for them."""
        errors = sys.modules.get("numba.core.errors")
        is_refusal = errors is not None and (
            isinstance(error, errors.NumbaError | errors.UnsupportedBytecodeError)
            or (isinstance(error, TypeError) and str(error).startswith("No matching definition"))
            or (isinstance(error, NotImplementedError) and "float16" in str(error))
        )
        return NotTried(error) if is_refusal else None


NUMPY = NumPy()
