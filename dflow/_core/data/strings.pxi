# Packs, checks and unpacks string tensors.
#
# Text is UTF-8. A lone surrogate, which a Python str may hold, takes the three bytes that its
# number would, so that every str comes back as it was.

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.list cimport PyList_New, PyList_SET_ITEM
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_GET_ITEM
from cpython.unicode cimport PyUnicode_AsEncodedString, PyUnicode_DecodeUTF8
from libc.stdint cimport int64_t, uint64_t, uint8_t
from libc.string cimport memcpy

import numpy as np

from dflow.errors import DATATYPE_INVALID, SHAPE_INVALID, DfException, LayoutError


cdef extern from "Python.h":
    bint PyBytes_Check(PyObject* item)
    bint PyUnicode_Check(PyObject* item)
    bint PyUnicode_IS_COMPACT_ASCII(PyObject* text)
    Py_ssize_t PyUnicode_GET_LENGTH(PyObject* text)
    void* PyUnicode_DATA(PyObject* text)
    object PyUnicode_New(Py_ssize_t length, Py_UCS4 largest)


ctypedef struct span:
    int64_t offset
    int64_t length


cdef int refuse_item(tuple items, Py_ssize_t position, bint binary) except -1:
    item = items[position]
    if isinstance(item, (list, tuple, np.ndarray)):
        raise DfException(
            "the rows of a tensor must be of equal length; pad or flatten them", SHAPE_INVALID
        )
    if position == 0:
        problem = (
            f"NumPy keeps this data as Python objects, of which a tensor holds only str and bytes, "
            f"but item 0 is {type(item).__name__}"
        )
    else:
        problem = (
            f"the items of a string tensor must be all str or all bytes, but item 0 is "
            f"{'bytes' if binary else 'str'} and item {position} is {type(item).__name__}"
        )
    raise DfException(f"{problem}; convert it first", DATATYPE_INVALID)


cdef int pack_items(tuple items, df_tensor* out) except -1:
    cdef Py_ssize_t count = len(items), position
    cdef size_t nbytes = count * (DF_STRING_HEADER + 1)
    cdef PyObject* item
    cdef list encoded = []  # the texts that are not ASCII, in order
    for position in range(count):
        item = PyTuple_GET_ITEM(items, position)
        if not (PyBytes_Check(item) if out.binary else PyUnicode_Check(item)):
            refuse_item(items, position, out.binary)
        if out.binary:
            nbytes += PyBytes_GET_SIZE(<object>item)
        elif PyUnicode_IS_COMPACT_ASCII(item):
            nbytes += PyUnicode_GET_LENGTH(item)
        else:
            utf8 = PyUnicode_AsEncodedString(<object>item, NULL, b"surrogatepass")
            encoded.append(utf8)
            nbytes += PyBytes_GET_SIZE(utf8)

    allocate(out, nbytes)
    cdef char* data = <char*>out.data
    cdef span* headers = <span*>data
    cdef int64_t offset = count * DF_STRING_HEADER, length
    cdef Py_ssize_t used = 0
    cdef const void* source
    for position in range(count):
        item = PyTuple_GET_ITEM(items, position)
        if not out.binary and PyUnicode_IS_COMPACT_ASCII(item):
            source, length = PyUnicode_DATA(item), PyUnicode_GET_LENGTH(item)
        else:
            if not out.binary:
                utf8 = encoded[used]
                item = <PyObject*>utf8
                used += 1
            source, length = PyBytes_AS_STRING(<object>item), PyBytes_GET_SIZE(<object>item)
        headers[position] = span(offset, length)
        memcpy(data + offset, source, length + 1)  # Python ends both kinds with a NUL
        offset += length + 1
    return 0


cdef int pack_strings(object data, df_tensor* out) except -1:
    cdef tuple items
    out.dtype = DF_TYPE_STRING
    out.binary = False
    if isinstance(data, (str, bytes)):
        items, shape = (data,), ()
    elif isinstance(data, (list, tuple)) and data and isinstance(data[0], (str, bytes)):
        items = tuple(data)
        shape = (len(items),)
    else:
        if not isinstance(data, np.ndarray):
            try:
                data = np.array(data, dtype=object)  # kinds U and S would drop trailing NULs
            except ValueError as error:
                raise DfException(f"the data has no one shape: {error}", SHAPE_INVALID) from None
        items, shape = tuple(np.asarray(data).ravel().tolist()), data.shape
        out.binary = data.dtype.kind == "S"
    if items:
        out.binary = isinstance(items[0], bytes)
    set_shape(out, shape)
    return pack_items(items, out)


cdef inline bint is_ascii(const char* text, int64_t length) noexcept nogil:
    cdef uint64_t bits = 0, word
    while length >= 8:
        memcpy(&word, text, 8)
        bits |= word
        text += 8
        length -= 8
    while length:
        length -= 1
        bits |= <uint8_t>text[length]
    return not bits & 0x8080808080808080ULL


cdef object decode_text(const char* text, int64_t length, int64_t position):
    try:
        return PyUnicode_DecodeUTF8(text, length, b"surrogatepass")
    except UnicodeDecodeError as error:
        raise LayoutError(
            f"strings[{position}].data", f"not UTF-8 at byte {error.start}: {error.reason}"
        ) from None


cdef int64_t count_strings(const df_tensor* tensor) except -1:
    cdef int64_t count = df_tensor_count(tensor)
    if count < 0 or <size_t>count > tensor.nbytes // (DF_STRING_HEADER + 1):
        raise LayoutError(
            "payload_size", f"{tensor.nbytes} bytes are too few for {count} strings"
        )
    return count


cdef inline int read_header(const df_tensor* tensor, int64_t position, span* out) except -1:
    # Read once and check the copy: whoever shares the memory may be writing to it.
    memcpy(out, <char*>tensor.data + position * DF_STRING_HEADER, sizeof(span))
    if <uint64_t>out.offset >= tensor.nbytes:
        raise LayoutError(
            f"strings[{position}].offset",
            f"{out.offset} is outside the buffer of {tensor.nbytes} bytes",
        )
    if <uint64_t>out.length >= tensor.nbytes - out.offset:
        raise LayoutError(
            f"strings[{position}].length",
            f"{out.length} bytes from offset {out.offset} end outside the buffer of "
            f"{tensor.nbytes} bytes",
        )
    return 0


cdef list unpack_strings(const df_tensor* tensor):
    cdef int64_t count = count_strings(tensor), position
    cdef list items = PyList_New(count)
    cdef span header
    cdef const char* text
    for position in range(count):
        read_header(tensor, position, &header)
        text = <char*>tensor.data + header.offset
        if tensor.binary:
            item = PyBytes_FromStringAndSize(text, header.length)
        elif header.length > 1 and is_ascii(text, header.length):
            item = PyUnicode_New(header.length, 127)
            memcpy(PyUnicode_DATA(<PyObject*>item), text, header.length)
        else:
            item = decode_text(text, header.length, position)
        Py_INCREF(item)
        PyList_SET_ITEM(items, position, item)
    return items


cdef int check_strings(const df_tensor* tensor) except -1:
    cdef int64_t count = count_strings(tensor), position
    cdef int64_t end = count * DF_STRING_HEADER
    cdef span header
    cdef const char* text
    for position in range(count):
        read_header(tensor, position, &header)
        if header.offset != end:
            raise LayoutError(
                f"strings[{position}].offset",
                f"{header.offset}, but strings lie back to back, so this one starts at {end}",
            )
        text = <char*>tensor.data + header.offset
        if text[header.length] != 0:
            raise LayoutError(f"strings[{position}].data", "the string is not followed by a NUL")
        if not tensor.binary and not is_ascii(text, header.length):
            decode_text(text, header.length, position)
        end += header.length + 1
    if <size_t>end != tensor.nbytes:
        raise LayoutError("payload_size", f"{tensor.nbytes}, but the strings take {end} bytes")
    return 0
