# What a signal's handler raises may be caught where nothing can be raised, such as under C code.

from cpython.ref cimport Py_DECREF, Py_INCREF


cdef extern from "Python.h":
    int Py_AddPendingCall(int (*function)(void*) except -1, void* argument)


cdef void raise_later(object interrupt) noexcept:
    """Have the main thread's next Python code raise it again."""
    Py_INCREF(interrupt)
    if Py_AddPendingCall(raise_again, <void*>interrupt) != 0:
        Py_DECREF(interrupt)


cdef int raise_again(void* owned) except -1:
    interrupt = <object>owned
    Py_DECREF(interrupt)
    raise interrupt
