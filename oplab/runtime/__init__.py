"""Runs operators. Importing this package makes operators callable."""

from oplab.operators import dispatch
from oplab.runtime import eager

dispatch.install(eager.call)
