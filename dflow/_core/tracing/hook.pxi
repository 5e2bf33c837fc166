# Lets another profiler, such as PyTorch's, put a context of its own around each traced call.

from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF

import sys

cdef dict modules = sys.modules
cdef list hooks = [None]


def set_hook(str module, factory):
    """Once `module` is imported, run each traced call inside the context that `factory` gives."""
    hooks[0] = None if factory is None else (module, factory)


cdef PyObject* enter_hook() noexcept:
    hook = hooks[0]
    if hook is None or (<tuple>hook)[0] not in modules or not is_tracing():
        return NULL
    context = (<tuple>hook)[1]()
    if context is None:
        return NULL
    context.__enter__()
    Py_INCREF(context)
    return <PyObject*>context


cdef void leave_hook(PyObject* hook) noexcept:
    if hook != NULL:
        context = <object>hook
        Py_DECREF(context)
        context.__exit__(None, None, None)
