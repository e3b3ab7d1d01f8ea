"""The checker. `docs/development.md` follows an example through its rooms, and `docs/verdicts.md` gives the method."""

from oplab.checker.api import check, verify
from oplab.checker.model.example import Example
from oplab.checker.model.layouts import with_strides
from oplab.checker.model.report import Counterexample, Report

__all__ = ["Counterexample", "Example", "Report", "check", "verify", "with_strides"]
