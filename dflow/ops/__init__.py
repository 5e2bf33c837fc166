"""Ready native nodes. Given a port, each adds a node; given an array, it gives the result."""

from dflow.ops._arrays import cast, dequantize, normalize_image, quantize

__all__ = ["cast", "dequantize", "normalize_image", "quantize"]
