"""The catalogue: one operator per idea, callable on NumPy arrays and on traced values."""

__all__: list[str] = []
