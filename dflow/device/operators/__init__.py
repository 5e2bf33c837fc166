"""WebNN's operators: each family's checks and lowering to ONNX."""
