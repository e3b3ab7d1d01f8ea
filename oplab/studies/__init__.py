"""The numbers behind the gradient plots."""

from oplab.studies.results import JACOBIAN_SIDE, MAP_STATUSES, STATUSES, Entry, ErrorMap, Jacobians
from oplab.studies.study import GradientStudy, study_gradient

__all__ = [
    "JACOBIAN_SIDE",
    "MAP_STATUSES",
    "STATUSES",
    "Entry",
    "ErrorMap",
    "GradientStudy",
    "Jacobians",
    "study_gradient",
]
