"""What must hold of the decoder for any bytes at all. The fuzzer and its replay share it."""

import numpy as np

import dflow as df
from dflow.testing import reference_decode


def outcome(decode, data, **options):
    """The message, or the name of the field that was refused."""
    try:
        return decode(data, **options)
    except df.LayoutError as error:
        return error.field


def check_decoder(data):
    # An allocation of exactly this size, so that a sanitizer sees a read one byte too far.
    result = outcome(df.FlowMsg.from_bytes, np.frombuffer(data, np.uint8).copy())
    assert result == outcome(reference_decode, data)
    assert isinstance(result, str) or result.to_bytes() == data
