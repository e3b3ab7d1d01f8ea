"""The numbers behind the gradient plots."""

from oplab.studies.results import JACOBIAN_SIDE, STATUSES, Entry, Jacobians
from oplab.studies.study import GradientStudy, study_gradient

__all__ = ["JACOBIAN_SIDE", "STATUSES", "Entry", "GradientStudy", "Jacobians", "study_gradient"]
