cimport cython

from dflow._core.engine cimport Stage


@cython.final
cdef class Sink(Stage):
    pass
