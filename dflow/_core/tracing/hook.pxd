# Around Python code, with the GIL.

from cpython.object cimport PyObject

cdef PyObject* enter_hook() noexcept
cdef void leave_hook(PyObject* hook) noexcept
