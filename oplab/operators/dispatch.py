"""What calling an operator needs from the runtime, which is a higher layer."""

from oplab.slots import Slot

run_operator = Slot()
"""Takes the operator, its inputs, all its attributes, and the device if the caller named one."""
as_array = Slot()
"""Like `np.asarray`, but leaves an array that is on a GPU there."""
