# A node may run on a thread that waits for it. An exception from there refers to that thread's
# frames and all their variables, and the collector cannot see into the queue that holds it.

import builtins
import sys

cimport cython
from cpython.object cimport PyObject


cdef extern from *:
    """
    /* No API unlinks a frame. Cython's own generators do it in this way. */
    #include "frameobject.h"
    #if PY_VERSION_HEX >= 0x030B0000
    #ifndef Py_BUILD_CORE
    #define Py_BUILD_CORE 1
    #endif
    #include "internal/pycore_frame.h"
    #define df_has_returned(frame) 1 /* until then, f_back is not used */
    #else
    #define df_has_returned(frame) !_PyFrame_IsExecuting(frame)
    #endif

    static void df_unlink_frame(PyObject *frame) {
        if (df_has_returned((PyFrameObject *)frame))
            Py_CLEAR(((PyFrameObject *)frame)->f_back);
    }
    """
    void df_unlink_frame(object frame)
    void PyException_SetContext(object error, PyObject* context)


cdef object GROUPS = getattr(builtins, "BaseExceptionGroup", ())


def part_from_callers(error):
    """Have `error`, and those that it leads to, keep only the frames of their own tracebacks."""
    cdef list pending = [error]
    cdef set seen = set()
    while pending:
        error = pending.pop()
        if error is None or id(error) in seen:
            continue
        seen.add(id(error))
        entry = error.__traceback__
        while entry is not None:
            frame = entry.tb_frame
            with cython.critical_section(frame):
                df_unlink_frame(frame)
            entry = entry.tb_next
        if error.__context__ is not None and is_handled_by_a_caller(error.__context__):
            PyException_SetContext(error, NULL)
        pending += error.__cause__, error.__context__
        if isinstance(error, GROUPS):
            pending += error.exceptions


cdef bint is_handled_by_a_caller(object error) except -1:
    frame = None if error.__traceback__ is None else sys._getframe()
    while frame is not None and frame is not error.__traceback__.tb_frame:
        frame = frame.f_back
    return frame is not None
