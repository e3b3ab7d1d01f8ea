"""JAX as a backend. Importing any module here imports JAX."""
