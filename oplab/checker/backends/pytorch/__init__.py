"""PyTorch as a backend. Importing any module here imports PyTorch."""
