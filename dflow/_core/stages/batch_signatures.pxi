# Tells under the lock which messages might share a batch, and how long each is.

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport UINT64_MAX, int64_t, uint64_t

from dflow._core.data cimport DF_FLAG_EOS, Msg, Tensor, df_tensor
from dflow._core.engine cimport Payload, Token, coded_input, scramble


cdef extern from *:
    """
    /* These read fields that never change, of objects that a token keeps alive. */
    static inline int df_is_array(PyObject *o) { return PyArray_Check(o); }
    static inline int df_is_none(PyObject *o) { return o == Py_None; }
    static inline int df_has_type(PyObject *o, PyObject *t) { return (PyObject *)Py_TYPE(o) == t; }
    static inline int df_is_sequence(PyObject *o) { return PyList_Check(o) || PyTuple_Check(o); }
    static inline Py_ssize_t df_length(PyObject *o) {
        if (PyUnicode_Check(o)) return PyUnicode_GET_LENGTH(o);
        return df_is_sequence(o) || PyBytes_Check(o) ? Py_SIZE(o) : 0;
    }
    """
    bint is_array "df_is_array"(PyObject*) noexcept nogil
    bint is_none "df_is_none"(PyObject*) noexcept nogil
    bint has_type "df_has_type"(PyObject*, PyObject*) noexcept nogil
    bint is_sequence "df_is_sequence"(PyObject*) noexcept nogil
    Py_ssize_t length_of "df_length"(PyObject*) noexcept nogil

cdef PyObject* TENSOR = <PyObject*>Tensor

cdef enum:
    ALONE = 0  # the signature of a message that goes past the function


cdef void measure_set(Token* lead, int* length_axes, bint converts) noexcept nogil:
    """Set its signature, and its length: that of its first padded input, or else of its first.

    `length_axes` has the padded axis of each input, or -1. With `converts`, lists become arrays.
    """
    cdef Token* token = lead
    cdef uint64_t signature = 1
    cdef int64_t length, padded = 0, first = 0
    cdef int axis
    while token != NULL:
        length, axis = 0, length_axes[token.port if lead.partner != NULL else 0]
        signature = scramble(signature + signature_of(token.payload, axis, converts, &length))
        first = first or length
        if axis >= 0:
            padded = padded or length
        token = token.partner
    lead.signature, lead.length = signature | 1, padded or first
    if coded_input(lead) != NULL or (lead.header.flow_flags & DF_FLAG_EOS and is_empty(lead)):
        lead.signature = ALONE


cdef uint64_t signature_of(
    Payload* payload, int free_axis, bint converts, int64_t* length
) noexcept nogil:
    cdef PyObject* value = NULL if payload == NULL or payload.wrapped else payload.object
    cdef df_tensor* tensor
    cdef uint64_t signature
    cdef int64_t* shape
    cdef int rank, axis
    cdef Msg* msg = NULL if payload == NULL else <Msg*>payload.native
    if value == NULL:
        if msg == NULL or msg.tensor.dtype < 0:
            return 0
        tensor = &msg.tensor
        signature = scramble(1 + 2 * tensor.dtype + msg.as_tensor)
        rank, shape = tensor.ndim, tensor.shape
    elif is_array(value):
        signature = 1 + 2 * cnp.PyArray_TYPE(<cnp.ndarray>value)
        rank = cnp.PyArray_NDIM(<cnp.ndarray>value)
        shape = <int64_t*>cnp.PyArray_DIMS(<cnp.ndarray>value)
    elif has_type(value, TENSOR):
        tensor = &(<Tensor>value).tensor
        signature, rank, shape = 2 + 2 * tensor.dtype, tensor.ndim, tensor.shape
    else:
        length[0] = length_of(value)
        if converts and is_sequence(value):
            return UINT64_MAX - (0 if free_axis == 0 else length[0])
        return converts and not is_none(value)  # None leaves an optional input out
    length[0] = shape[max(free_axis, 0)] if max(free_axis, 0) < rank else 0
    for axis in range(rank):
        signature = scramble(signature) + (0 if axis == free_axis else shape[axis])
    return signature


cdef inline bint is_empty(Token* token) noexcept nogil:
    if token.payload != NULL and token.payload.native != NULL:
        return (<Msg*>token.payload.native).tensor.block == NULL
    return token.payload == NULL or is_none(token.payload.object)
