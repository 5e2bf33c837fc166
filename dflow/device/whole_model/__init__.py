"""Compiles whole ONNX models for the simulated device, and reports how they would fare on it.

`compiler` holds the steps in order. All but `compiled` and `report` need ONNX to be imported.
"""
