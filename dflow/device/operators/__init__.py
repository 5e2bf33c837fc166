"""WebNN's operators: their limits, and each family's checks and lowering to ONNX."""
