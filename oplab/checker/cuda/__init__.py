"""CUDA kernels as subjects of a check."""
