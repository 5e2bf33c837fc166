# Memory for bytes that a peer has only promised.

from cpython.bytearray cimport PyByteArray_FromStringAndSize


def blank_bytes(Py_ssize_t size):
    """A bytearray with anything in it. Unlike `bytearray(size)`, it takes pages as it is filled."""
    return PyByteArray_FromStringAndSize(NULL, size)
