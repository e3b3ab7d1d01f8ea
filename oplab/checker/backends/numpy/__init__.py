"""NumPy as a backend, and the arrays that show each step of a NumPy reference."""
