"""Compiles whole ONNX models for the simulated device, and reports how they would fare on it.

`compiler` runs the passes in order. All but `compiled` and `report` need ONNX to be imported.
"""
