"""PyTorch modules as graphs, through `torch.export`."""
