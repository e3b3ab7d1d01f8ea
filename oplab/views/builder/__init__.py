"""The operator builder, and what a notebook shows for an operator."""

from oplab.views.builder.cards import operator_bundle
from oplab.views.builder.view import OperatorBuilder

__all__ = ["OperatorBuilder", "operator_bundle"]
