"""The array kernels against NumPy at its best: in place, with every buffer made beforehand."""

import numpy as np

from bench.harness import compare, timed
from dflow.device import ScaleOffset, dequantize, quantize

ENCODING = ScaleOffset(0.02, -128)


def _million():
    return np.random.default_rng(0).normal(size=1_000_000).astype(np.float32)


@compare("`quantize` a million values to uint8", peer="in-place NumPy", speedup=3)
def quantizing():
    values = _million()
    scratch, out = np.empty_like(values), np.empty(values.shape, np.uint8)

    def theirs():
        np.divide(values, np.float32(ENCODING.scale), out=scratch)
        np.rint(scratch, out=scratch)
        np.subtract(scratch, np.float32(ENCODING.offset), out=scratch)
        np.clip(scratch, 0, 255, out=scratch)
        np.copyto(out, scratch, casting="unsafe")

    def ours():
        return quantize(values, ENCODING, np.uint8)

    theirs()
    np.testing.assert_array_equal(ours(), out)
    yield timed(ours, repeat=20), timed(theirs, repeat=20)


@compare("`dequantize` a million uint8 values", peer="in-place NumPy")
def dequantizing():
    tensor = quantize(_million(), ENCODING, np.uint8)
    stored, out = np.asarray(tensor), np.empty(tensor.shape, np.float32)

    def theirs():
        np.add(stored, np.float32(ENCODING.offset), out=out, dtype=np.float32)
        np.multiply(out, np.float32(ENCODING.scale), out=out)

    theirs()
    np.testing.assert_array_equal(dequantize(tensor), out)
    yield timed(lambda: dequantize(tensor), repeat=20), timed(theirs, repeat=20)
