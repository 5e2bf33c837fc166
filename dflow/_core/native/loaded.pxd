cimport cython

from dflow._core.system cimport df_mutex
from dflow_node cimport dflow_node


@cython.final
@cython.no_gc_clear
cdef class NativeInstance:
    cdef const dflow_node* node
    cdef void* state
    cdef Context* calls  # one for each function
    cdef int count
    cdef const char** names
    cdef Params params
    cdef tuple kept  # what the contexts point into

    cdef df_mutex lock
    cdef int users  # the node is destroyed when the last has left
    cdef bint is_open

    cdef int enter(self) except -1
    cdef void leave(self) noexcept


@cython.final
cdef class NativeFunction:
    cdef NativeInstance instance
    cdef Context* call
    cdef int inputs
    cdef bint gives_headers

    cdef int begin(self, Py_ssize_t count) except -1
    cdef void end(self) noexcept
    cdef list results(self)
