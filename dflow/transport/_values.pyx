"""Python values in a packet: a tag, then what that kind of value needs.

Both ends are the same build on the same machine, so structs travel as they lie in memory.
"""

cimport cython
from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBUF_READ, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_GetLength
from libc.stdint cimport int64_t

from dflow._core.buffer cimport copy_memory
from dflow._core.message cimport FlowInfo, FlowMsg, make_info
from dflow._core.tensor cimport Tensor
from dflow.transport._arrays cimport (
    get_array,
    get_tensor,
    holds_objects,
    is_builtin,
    put_array,
    put_tensor,
)
from dflow.transport._packet cimport garbled
from dflow.transport._pool cimport Lease, private_lease

from pickle import loads

import numpy as np

__all__ = []


cdef extern from "Python.h":
    int PyUnicode_KIND(object text)
    void* PyUnicode_DATA(object text)
    object PyUnicode_FromKindAndData(int kind, const void* data, Py_ssize_t length)

cdef enum Tag:
    NONE
    FALSE
    TRUE
    INT
    FLOAT
    BYTES
    TEXT
    TUPLE
    LIST
    DICT
    SCALAR
    ARRAY
    TENSOR
    INFO
    MESSAGE
    PICKLE

cdef enum:
    INLINE_BYTES = 32 << 10  # these are copied on arrival anyway, so a slot saves less
    MAX_DEPTH = 16  # deeper tuples are left to pickle, which minds the stack
    MAX_ITEMS = 1024  # and larger containers, for which its memo may save much
    SHORT = 256  # a str or bytes that may as well be sent twice

cdef type ndarray = np.ndarray
cdef frozenset SCALARS = frozenset([np.dtype(code).type for code in "?bhilqBHILQefdFD"])


cdef int put_header(Writer writer, const df_header* header) except -1:
    if header == NULL:
        return writer.put_byte(NONE)
    writer.put_byte(INFO)
    return writer.put(header, sizeof(df_header))


cdef int put_value(Writer writer, object value) except -1:
    return put_nested(writer, value, 0)


cdef int put_nested(Writer writer, object value, int depth, bint known_plain=False) except -1:
    cdef type kind = type(value)
    cdef int overflow = 0, budget = MAX_ITEMS
    cdef int64_t number
    cdef double real
    if value is None:
        return writer.put_byte(NONE)
    if kind is tuple and depth < MAX_DEPTH and len(<tuple>value) <= MAX_ITEMS:
        writer.put_byte(TUPLE)
        writer.put_number(len(<tuple>value))
        for item in <tuple>value:
            put_nested(writer, item, depth + 1, known_plain)
        return 0
    if kind is ndarray and not holds_objects(value):
        writer.put_byte(ARRAY)
        put_nested(writer, None if is_builtin(value) else value.dtype, depth + 1)
        return put_array(writer, value)
    if kind is bytes:
        writer.put_byte(BYTES)
        return writer.put_copy(PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value), INLINE_BYTES)
    if kind is int:
        number = PyLong_AsLongLongAndOverflow(value, &overflow)
        if not overflow:
            writer.put_byte(INT)
            return writer.put_number(number)
    elif kind is str:
        return put_text(writer, value)
    elif kind is Tensor:
        writer.put_byte(TENSOR)
        put_nested(writer, (<Tensor>value).encoding, depth + 1)
        return put_tensor(writer, <Tensor>value)
    elif kind is float:
        real = value
        writer.put_byte(FLOAT)
        return writer.put(&real, sizeof(real))
    elif kind is bool:
        return writer.put_byte(TRUE if value is True else FALSE)
    elif kind is FlowInfo:
        return put_header(writer, &(<FlowInfo>value).header)
    elif kind is FlowMsg and depth < MAX_DEPTH:
        return put_message(writer, <FlowMsg>value, depth)
    elif kind is list or kind is dict:
        if known_plain or is_plain(value, set(), depth, &budget):
            return put_container(writer, value, depth)
    elif kind in SCALARS:
        writer.put_byte(SCALAR)
        return put_array(writer, np.asarray(value))
    return put_pickle(writer, value)


cdef bint is_plain(object value, set seen, int depth, int* budget) except -1:
    """Whether `value` is a small tree with nothing in it for pickle: no other type of object, and
    no cycle or shared part, whose identity pickle would keep."""
    cdef type kind = type(value)
    budget[0] -= 1
    if budget[0] < 0 or depth >= MAX_DEPTH:
        return False
    if value is None or kind is int or kind is float or kind is bool:
        return True
    if (kind is str or kind is bytes) and len(value) <= SHORT:
        return True
    if kind is not tuple:
        address = <size_t><void*>value
        if address in seen:
            return kind in SCALARS
        seen.add(address)
    if kind is dict:
        for key, item in (<dict>value).items():
            if not (is_plain(key, seen, depth + 1, budget)
                    and is_plain(item, seen, depth + 1, budget)):
                return False
        return True
    if kind is list or kind is tuple:
        for item in value:
            if not is_plain(item, seen, depth + 1, budget):
                return False
        return True
    if kind is ndarray:
        return not holds_objects(value)
    return kind is Tensor or kind is str or kind is bytes or kind is FlowInfo or kind in SCALARS


cdef int put_container(Writer writer, object value, int depth) except -1:
    """From a copy, since a long memcpy lets other threads run."""
    if type(value) is list:
        writer.put_byte(LIST)
        return put_nested(writer, tuple(<list>value), depth, True)
    cdef dict items = (<dict>value).copy()
    writer.put_byte(DICT)
    writer.put_number(len(items))
    for key, item in items.items():
        put_nested(writer, key, depth + 1, True)
        put_nested(writer, item, depth + 1, True)
    return 0


cdef int put_text(Writer writer, str text) except -1:
    """Code points as CPython stores them: no encoding, and lone surrogates survive."""
    cdef Py_ssize_t length = PyUnicode_GetLength(text)
    cdef int width = PyUnicode_KIND(text)
    writer.put_byte(TEXT)
    writer.put_byte(width)
    return writer.put_copy(<char*>PyUnicode_DATA(text), length * width, INLINE_BYTES)


cdef int put_message(Writer writer, FlowMsg message, int depth) except -1:
    with cython.critical_section(message):
        payload, msg_type, serialized = message.payload, message.msg_type, message.serialized
    if type(payload) is memoryview:
        return put_pickle(writer, message)
    writer.put_byte(MESSAGE)
    writer.put(&message.header, sizeof(df_header))
    writer.put_number(msg_type)
    writer.put_byte(serialized)
    return put_nested(writer, payload, depth + 1)


cdef int put_pickle(Writer writer, object value) except -1:
    cdef Py_buffer view
    cdef bytes data
    cdef list buffers
    data, buffers = writer.link.pickler.dumps(value)
    writer.put_byte(PICKLE)
    writer.put_number(len(buffers))
    for buffer in buffers:
        PyObject_GetBuffer(buffer, &view, PyBUF_ANY_CONTIGUOUS)
        try:
            writer.put_buffer(<char*>view.buf, view.len)
        finally:
            PyBuffer_Release(&view)
    return writer.put_copy(data, len(data), INLINE_BYTES)


cdef object get_value(Reader reader):
    cdef int tag = reader.get_byte()
    cdef size_t size = 0, index
    cdef const char* data
    cdef double real = 0
    cdef df_header header
    if tag == NONE:
        return None
    if tag == TUPLE:
        size = reader.get_number()
        if size > MAX_ITEMS:
            garbled()
        items = PyTuple_New(size)
        for index in range(size):
            item = get_value(reader)
            Py_INCREF(item)
            PyTuple_SET_ITEM(items, index, item)
        return items
    if tag == ARRAY:
        return get_array(reader, get_value(reader))
    if tag == BYTES:
        data = reader.get_span(&size)
        copy = PyBytes_FromStringAndSize(NULL, size)
        copy_memory(PyBytes_AS_STRING(copy), data, size)
        return copy
    if tag == INT:
        return <int64_t>reader.get_number()
    if tag == INFO:
        reader.get(&header, sizeof(header))
        return make_info(&header)
    if tag == TEXT:
        return get_text(reader)
    if tag == TENSOR:
        return get_tensor(reader, get_value(reader))
    if tag == FLOAT:
        reader.get(&real, sizeof(real))
        return real
    if tag == TRUE or tag == FALSE:
        return tag == TRUE
    if tag == LIST:
        return list(get_value(reader))
    if tag == DICT:
        return get_dict(reader)
    if tag == SCALAR:
        return get_array(reader, None)[()]
    if tag == MESSAGE:
        return get_message(reader)
    if tag != PICKLE:
        garbled()
    return get_pickle(reader)


cdef dict get_dict(Reader reader):
    cdef dict items = {}
    cdef size_t _
    for _ in range(reader.get_number()):
        key = get_value(reader)
        items[key] = get_value(reader)
    return items


cdef str get_text(Reader reader):
    cdef int width = reader.get_byte()
    cdef size_t size = 0
    if width not in (1, 2, 4):
        garbled()
    cdef const char* data = reader.get_span(&size)
    cdef Lease aligned
    if <size_t>data % width:
        aligned = private_lease(size)
        copy_memory(aligned.data, data, size)
        data = aligned.data
    return PyUnicode_FromKindAndData(width, data, size // width)


cdef FlowMsg get_message(Reader reader):
    cdef FlowMsg message = FlowMsg.__new__(FlowMsg)
    reader.get(&message.header, sizeof(df_header))
    message.msg_type = reader.get_number()
    message.serialized = reader.get_byte()
    message.payload = get_value(reader)
    return message


cdef object get_pickle(Reader reader):
    cdef size_t size = 0, _
    cdef const char* data
    cdef Lease lease
    cdef list buffers = []
    for _ in range(reader.get_number()):
        data = reader.get_span(&size)
        lease = reader.lease
        if lease is None:
            lease = private_lease(size)
            copy_memory(lease.data, data, size)
        buffers.append(memoryview(lease))
    data = reader.get_span(&size)
    return loads(PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ), buffers=buffers)
