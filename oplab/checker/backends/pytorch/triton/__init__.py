"""Triton's kernels, which PyTorch functions launch. Importing any module here imports Triton."""
