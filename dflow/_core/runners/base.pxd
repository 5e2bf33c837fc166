from cpython.object cimport Py_TYPE, PyObject
from libc.stdint cimport int64_t

from dflow._core.data cimport FlowMsg, df_header
from dflow._core.engine cimport VALUE, Emission, Job, Runner, Token, emit


cdef extern from *:
    """
    /* PyObject_CallOneArg, less the checks that a Python function has no need of. */
    static inline PyObject *df_call_one(PyObject *function, PyObject *argument) {
        if (!PyFunction_Check(function)) return PyObject_CallOneArg(function, argument);
        return ((PyFunctionObject *)function)->vectorcall(function, &argument, 1, NULL);
    }
    """
    object call_one "df_call_one"(object function, object argument)

cdef extern from "Python.h":
    bint is_coroutine "PyCoro_CheckExact"(object value) noexcept

cdef object Marker


cdef class NodeRunner(Runner):
    cdef int outputs
    cdef object function
    cdef object choice  # says of each value whether to send it, or None
    cdef public object retry  # or None. Gives, for (attempt, error), the seconds to wait, or None

    # For an async node; see awaiting.pxi.
    cdef object start(self, Job* job)
    cdef object proceed(self, Job* job, object result, object error)

    cdef int emit_result(self, Job* job, object result, int row) except -1
    cdef int emit_failure(self, Job* job, object failure, int row) except -1
    cdef void emit_no_memory(self, Job* job, Token* token, int row) noexcept nogil
    cdef int forward(self, Job* job, Token* token, int row) noexcept nogil
    cdef int reject(self, Job* job, Token* token, str reason) except -1
    cdef bint puts_off(self, Job* job, object error, Token* token) except -1
    cdef object failure(self, Job* job, object error, Token* token)


cdef int emit_value(Job* job, int port, object value, int row) except -1
cdef int emit_message(Job* job, int port, FlowMsg msg, int row) except -1
cdef tuple arguments(Job* job, Token* inputs, bint as_messages)


cdef inline int emit_plain(Job* job, int port, object value, int row) except -1:
    cdef int64_t weight = weigh(value)
    emit(job, port, VALUE, <PyObject*>value, row).bytes = weight
    return 0


cdef inline Emission* emit_under(Job* job, object value, const df_header* header) except NULL:
    """Emit on the first port, with a header of its own."""
    cdef int64_t weight = weigh(value)
    cdef Emission* emission = emit(job, 0, VALUE, <PyObject*>value, 0)
    emission.has_header, emission.bytes = True, weight
    emission.header = header[0]
    return emission


cdef inline bint is_plain_result(object result) noexcept:
    if type(result) is FlowMsg or is_coroutine(result):
        return False
    return <PyObject*>Py_TYPE(result) != <PyObject*>Marker
