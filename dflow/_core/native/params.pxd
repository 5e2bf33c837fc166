cimport cython

from dflow_node cimport dflow_param


@cython.final
cdef class Params:
    cdef dflow_param root  # a list of names and values in turn; valid while this object lives
