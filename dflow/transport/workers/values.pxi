# Python values in a packet: a tag, then what that kind of value needs.
#
# Both ends are the same build on the same machine, so structs travel as they lie in memory.

cimport cython
from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBUF_READ, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.memoryview cimport PyMemoryView_FromMemory
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_GetLength
from libc.stdint cimport int64_t

from dflow._core.data cimport FlowInfo, FlowMsg, Tensor, copy_memory, df_header, make_info
from dflow.transport.shared._memory cimport Lease, private_lease

from pickle import loads

import numpy as np

from dflow.codecs import MSG_TYPE_TENSOR_DATA, msg_type_register


cdef extern from "Python.h":
    int PyUnicode_KIND(object text)
    void* PyUnicode_DATA(object text)
    object PyUnicode_FromKindAndData(int kind, const void* data, Py_ssize_t length)

cdef extern from "df_header.h":
    const size_t HEADER_FIELDS "offsetof(df_header, user_data)"

cdef enum ValueTag:
    TAG_NONE
    TAG_FALSE
    TAG_TRUE
    TAG_INT
    TAG_FLOAT
    TAG_BYTES
    TAG_TEXT
    TAG_TUPLE
    TAG_LIST
    TAG_DICT
    TAG_SCALAR
    TAG_ARRAY
    TAG_TENSOR
    TAG_INFO
    TAG_MESSAGE
    TAG_PICKLE
    TAG_FIRST  # before a value that may come again
    TAG_AGAIN  # and its index among those

cdef enum:
    INLINE_BYTES = 32 << 10  # these are copied on arrival anyway, so a region saves less
    MAX_DEPTH = 16  # deeper tuples are left to pickle, which minds the stack
    MAX_ITEMS = 1024  # and larger containers, for which its memo may save much
    SHORT_TEXT = 256  # a str or bytes that may as well be sent twice

cdef type ndarray = np.ndarray
cdef dict registered_types = msg_type_register._by_class
cdef frozenset SCALARS = frozenset([np.dtype(code).type for code in "?bhilqBHILQefdFD"])


cdef inline int put_header(Packer packer, const df_header* header) except -1:
    """Arrives as a FlowInfo, or as None for NULL."""
    if header == NULL:
        return packer.put_byte(TAG_NONE)
    packer.put_byte(TAG_INFO)
    packer.put(header, HEADER_FIELDS)
    return packer.put(header.user_data, header.user_data_size)


cdef inline int put_only_argument(Packer packer, object value) except -1:
    """As `put_value` does for `(value,)`."""
    packer.put_byte(TAG_TUPLE)
    packer.put_number(1)
    return put_small_int(packer, value) or put_nested(packer, value, 1)


cdef inline int put_value(Packer packer, object value) except -1:
    if not put_small_int(packer, value):
        put_nested(packer, value, 0)
        packer.seen = None  # or the worker would seem to have kept them
    return 0


cdef inline bint put_small_int(Packer packer, object value) except -1:
    """False if it is anything else."""
    cdef int overflow = type(value) is not int
    cdef int64_t number = 0 if overflow else PyLong_AsLongLongAndOverflow(value, &overflow)
    if not overflow:
        packer.put_byte(TAG_INT)
        packer.put_number(number)
    return not overflow


cdef int put_nested(Packer packer, object value, int depth, bint known_plain=False) except -1:
    cdef type kind = type(value)
    cdef int budget = MAX_ITEMS
    cdef double real
    if value is None:
        return packer.put_byte(TAG_NONE)
    if kind is tuple and depth < MAX_DEPTH and len(<tuple>value) <= MAX_ITEMS:
        packer.put_byte(TAG_TUPLE)
        packer.put_number(len(<tuple>value))
        packer.may_repeat |= len(<tuple>value) > 1
        for item in <tuple>value:
            put_nested(packer, item, depth + 1, known_plain)
        return 0
    if packer.may_repeat and not is_slight(value) and put_again(packer, value):
        return 0
    if kind is ndarray and not (holds_objects(value) or ndarray in registered_types):
        return put_ndarray(packer, value, depth)
    if kind is bytes:
        packer.put_byte(TAG_BYTES)
        return packer.put_copy(PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value), INLINE_BYTES)
    if put_small_int(packer, value):
        return 0
    if kind is str:
        return put_text(packer, value)
    elif kind is Tensor:
        packer.put_byte(TAG_TENSOR)
        put_nested(packer, (<Tensor>value).encoding, depth + 1)
        return put_tensor(packer, <Tensor>value)
    elif kind is float:
        real = value
        packer.put_byte(TAG_FLOAT)
        return packer.put(&real, sizeof(real))
    elif kind is bool:
        return packer.put_byte(TAG_TRUE if value is True else TAG_FALSE)
    elif kind is FlowInfo:
        return put_header(packer, &(<FlowInfo>value).header)
    elif kind is FlowMsg and depth < MAX_DEPTH:
        return put_message(packer, <FlowMsg>value, depth)
    elif kind is list or kind is dict:
        if known_plain or is_plain(value, set(), depth, &budget):
            return put_container(packer, value, depth)
    elif kind in SCALARS:
        packer.put_byte(TAG_SCALAR)
        return put_array(packer, np.asarray(value))
    return put_pickle(packer, value)


cdef inline bint is_slight(object value) except -1:
    """Whether it is small and cannot change, and so may as well be sent twice."""
    cdef type kind = type(value)
    if kind is str or kind is bytes:
        return len(value) <= SHORT_TEXT
    return value is None or kind is int or kind is float or kind is bool


cdef bint put_again(Packer packer, object value) except -1:
    """Refer to a value that has been put before; or else say that it may come again."""
    if packer.seen is None:
        packer.seen = {}
    entry = len(packer.seen), value
    cdef tuple first = packer.seen.setdefault(<size_t><void*>value, entry)
    if first is entry:
        packer.put_byte(TAG_FIRST)
        return False
    packer.put_byte(TAG_AGAIN)
    packer.put_number(first[0])
    return True


cdef int put_ndarray(Packer packer, object array, int depth) except -1:
    packer.put_byte(TAG_ARRAY)
    put_nested(packer, None if has_builtin_dtype(array) else array.dtype, depth + 1)
    return put_array(packer, array)


cdef bint is_plain(object value, set seen, int depth, int* budget) except -1:
    """Whether `value` is a small tree with nothing in it for pickle: no other type of object, and
    no cycle or shared part, whose identity pickle would keep."""
    cdef type kind = type(value)
    budget[0] -= 1
    if budget[0] < 0 or depth >= MAX_DEPTH:
        return False
    if is_slight(value):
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


cdef int put_container(Packer packer, object value, int depth) except -1:
    """From a copy, since a long memcpy lets other threads run."""
    if type(value) is list:
        packer.put_byte(TAG_LIST)
        return put_nested(packer, tuple(<list>value), depth, True)
    cdef dict items = (<dict>value).copy()
    packer.put_byte(TAG_DICT)
    packer.put_number(len(items))
    for key, item in items.items():
        put_nested(packer, key, depth + 1, True)
        put_nested(packer, item, depth + 1, True)
    return 0


cdef int put_text(Packer packer, str text) except -1:
    """Code points as CPython stores them: no encoding, and lone surrogates survive."""
    cdef Py_ssize_t length = PyUnicode_GetLength(text)
    cdef int width = PyUnicode_KIND(text)
    packer.put_byte(TAG_TEXT)
    packer.put_byte(width)
    return packer.put_copy(<char*>PyUnicode_DATA(text), length * width, INLINE_BYTES)


cdef int put_message(Packer packer, FlowMsg message, int depth) except -1:
    with cython.critical_section(message):
        payload, msg_type, serialized = message.payload, message.msg_type, message.serialized
    if type(payload) is memoryview:
        return put_pickle(packer, message)
    packer.put_byte(TAG_MESSAGE)
    packer.put(&message.header, sizeof(df_header))
    packer.put_number(msg_type)
    packer.put_byte(serialized)
    if msg_type == MSG_TYPE_TENSOR_DATA and type(payload) is ndarray and not holds_objects(payload):
        return put_ndarray(packer, payload, depth + 1)  # whatever is registered for ndarray
    return put_nested(packer, payload, depth + 1)


cdef int put_pickle(Packer packer, object value) except -1:
    cdef Py_buffer view
    cdef bytes data
    cdef list buffers
    data, buffers = packer.link.pickler.dumps(value)
    packer.has_pickle = True
    packer.put_byte(TAG_PICKLE)
    packer.put_number(len(buffers))
    for buffer in buffers:
        PyObject_GetBuffer(buffer, &view, PyBUF_ANY_CONTIGUOUS)
        try:
            packer.put_buffer(<char*>view.buf, view.len)
        finally:
            PyBuffer_Release(&view)
    return packer.put_copy(data, len(data), INLINE_BYTES)


cdef object get_value(Unpacker unpacker):
    cdef int tag = unpacker.get_byte()
    cdef size_t size = 0, index
    cdef const char* data
    cdef double real = 0
    if tag == TAG_NONE:
        return None
    if tag == TAG_TUPLE:
        size = unpacker.get_number()
        if size > MAX_ITEMS:
            garbled()
        items = PyTuple_New(size)
        for index in range(size):
            item = get_value(unpacker)
            Py_INCREF(item)
            PyTuple_SET_ITEM(items, index, item)
        return items
    if tag == TAG_ARRAY:
        return get_array(unpacker, get_value(unpacker))
    if tag == TAG_BYTES:
        data = unpacker.get_span(&size)
        copy = PyBytes_FromStringAndSize(NULL, size)
        copy_memory(PyBytes_AS_STRING(copy), data, size)
        return copy
    if tag == TAG_INT:
        return <int64_t>unpacker.get_number()
    if tag == TAG_INFO:
        return get_info(unpacker)
    if tag == TAG_TEXT:
        return get_text(unpacker)
    if tag == TAG_TENSOR:
        return get_tensor(unpacker, get_value(unpacker))
    if tag == TAG_FLOAT:
        unpacker.get(&real, sizeof(real))
        return real
    if tag == TAG_TRUE or tag == TAG_FALSE:
        return tag == TAG_TRUE
    if tag == TAG_LIST:
        return list(get_value(unpacker))
    if tag == TAG_DICT:
        return get_dict(unpacker)
    if tag == TAG_SCALAR:
        return get_array(unpacker, None)[()]
    if tag == TAG_MESSAGE:
        return get_message(unpacker)
    if tag == TAG_FIRST:
        return get_first(unpacker)
    if tag == TAG_AGAIN:
        index = unpacker.get_number()
        if unpacker.seen is None or index >= <size_t>len(unpacker.seen):
            garbled()
        return unpacker.seen[index]
    if tag != TAG_PICKLE:
        garbled()
    return get_pickle(unpacker)


cdef object get_first(Unpacker unpacker):
    if unpacker.seen is None:
        unpacker.seen = []
    cdef Py_ssize_t index = len(unpacker.seen)
    unpacker.seen.append(None)  # its parts come after it
    value = unpacker.seen[index] = get_value(unpacker)
    return value


cdef FlowInfo get_info(Unpacker unpacker):
    cdef FlowInfo info = make_info(NULL)
    unpacker.get(&info.header, HEADER_FIELDS)
    if info.header.user_data_size > sizeof(info.header.user_data):
        garbled()
    if info.header.user_data_size:
        unpacker.get(info.header.user_data, info.header.user_data_size)
    return info


cdef dict get_dict(Unpacker unpacker):
    cdef dict items = {}
    cdef size_t _
    for _ in range(unpacker.get_number()):
        key = get_value(unpacker)
        items[key] = get_value(unpacker)
    return items


cdef str get_text(Unpacker unpacker):
    cdef int width = unpacker.get_byte()
    cdef size_t size = 0
    if width not in (1, 2, 4):
        garbled()
    cdef const char* data = unpacker.get_span(&size)
    cdef Lease aligned
    if <size_t>data % width:
        aligned = private_lease(size)
        copy_memory(aligned.data, data, size)
        data = aligned.data
    return PyUnicode_FromKindAndData(width, data, size // width)


cdef FlowMsg get_message(Unpacker unpacker):
    cdef FlowMsg message = FlowMsg.__new__(FlowMsg)
    unpacker.get(&message.header, sizeof(df_header))
    message.msg_type = unpacker.get_number()
    message.serialized = unpacker.get_byte()
    message.payload = get_value(unpacker)
    return message


cdef object get_pickle(Unpacker unpacker):
    cdef size_t size = 0, _
    cdef const char* data
    cdef Lease lease
    cdef list buffers = []
    for _ in range(unpacker.get_number()):
        data = unpacker.get_span(&size)
        lease = unpacker.lease
        if lease is None:
            lease = private_lease(size)
            copy_memory(lease.data, data, size)
        buffers.append(memoryview(lease))
    data = unpacker.get_span(&size)
    return loads(PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ), buffers=buffers)
