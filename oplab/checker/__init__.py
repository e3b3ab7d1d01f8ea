"""The checker: generate, run guarded, judge, shrink, explain, report. `docs/verdicts.md` describes the method."""

from oplab.checker.api import check, load, verify
from oplab.checker.arrangement import with_strides
from oplab.checker.campaigns import campaign
from oplab.checker.counterexample import Counterexample
from oplab.checker.example import Example
from oplab.checker.report import Report

__all__ = ["Counterexample", "Example", "Report", "campaign", "check", "load", "verify", "with_strides"]
