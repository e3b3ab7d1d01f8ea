"""Loops over arrays. They know NumPy and Numba, not oplab, and trust their caller to have validated the operands."""
