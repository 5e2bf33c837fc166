# Looks into containers, but not far: this is paid for every message.

cimport numpy as cnp
from cpython.dict cimport PyDict_Size
from cpython.object cimport Py_SIZE, Py_TYPE, PyObject, PyTypeObject
from libc.stdint cimport int64_t

from dflow._core.data cimport FlowMsg, Tensor

from dflow._core.engine.signals import is_interrupt


cdef extern from "Python.h":
    PyObject* _PyType_Lookup(PyTypeObject* kind, object name)

cdef enum:
    MOST_PARTS = 8  # the others of a container are taken to be like the last of these

cdef int64_t HEAVIEST = <int64_t>1 << HEAVIEST_BITS
cdef str NBYTES = "nbytes"


cdef int64_t weigh_any(object value, int levels) except -1:
    """`levels` is how many containers deep it may yet look."""
    cdef int64_t weight
    if cnp.PyArray_Check(value):
        weight = weigh_array(<cnp.ndarray>value)
    elif type(value) is Tensor:
        weight = (<Tensor>value).tensor.nbytes
    elif type(value) is bytes or type(value) is bytearray:
        weight = len(value)
    elif type(value) is FlowMsg:
        weight = weigh_any((<FlowMsg>value).payload, levels - 1) if levels >= 0 else 0
    elif isinstance(value, (tuple, list, dict)):
        weight = weigh_parts(value, levels - 1) if levels > 0 else 0
    else:
        weight = 0 if _PyType_Lookup(Py_TYPE(value), NBYTES) == NULL else declared_bytes(value)
    return min(weight, HEAVIEST)


cdef int64_t weigh_parts(object container, int levels) except -1:
    cdef int64_t weight = 0, count = 0, length, last
    if isinstance(container, dict):
        length = PyDict_Size(container)
        parts = dict.values(container)
    else:
        length = Py_SIZE(container)
        parts = container
    try:
        for part in parts:
            last = weigh_any(part, levels)
            weight += last
            count += 1
            if count == MOST_PARTS and not isinstance(container, dict):
                return <int64_t>min(weight + <double>last * (length - count), <double>HEAVIEST)
            if count == MOST_PARTS * MOST_PARTS:
                break
    except RuntimeError:  # another thread is changing it
        pass
    return weight


cdef int64_t declared_bytes(object value) except -1:
    try:
        return max(0, <int64_t>value.nbytes)
    except Exception as error:  # a sparse tensor has none to tell
        if is_interrupt(error):
            raise
        return 0
