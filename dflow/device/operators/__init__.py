"""WebNN's operators: each family's checks and translation to ONNX."""
