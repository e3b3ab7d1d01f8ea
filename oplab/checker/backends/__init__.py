"""What differs between NumPy, Numba CUDA, PyTorch and JAX, behind one protocol."""
