"""PyTorch modules and ONNX files as graphs. Each package here loads its framework, so it is imported on first use."""
