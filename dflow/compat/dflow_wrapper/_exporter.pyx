"""Lets a Python class export a buffer, which before Python 3.12 only an extension can."""

from cpython.buffer cimport PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Free, PyMem_Malloc

__all__ = ["Exporter"]


cdef class Exporter:
    """Exports the buffer of `_inner`."""

    cdef public object _inner

    def __getbuffer__(self, Py_buffer* view, int flags):
        cdef Py_buffer* held = <Py_buffer*>PyMem_Malloc(sizeof(Py_buffer))
        if held == NULL:
            raise MemoryError
        try:
            PyObject_GetBuffer(self._inner, held, flags)
        except BaseException:
            PyMem_Free(held)
            raise
        view.buf, view.len, view.readonly = held.buf, held.len, held.readonly
        view.format, view.itemsize, view.ndim = held.format, held.itemsize, held.ndim
        view.shape, view.strides, view.suboffsets = held.shape, held.strides, NULL
        view.internal = held
        view.obj = self

    def __releasebuffer__(self, Py_buffer* view):
        PyBuffer_Release(<Py_buffer*>view.internal)
        PyMem_Free(view.internal)
