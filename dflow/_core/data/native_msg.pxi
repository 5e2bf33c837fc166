# Native messages, made from Python values and turned back into them.

cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport uintptr_t
from libc.stdlib cimport malloc
from libc.string cimport memcpy

from dflow._core.system cimport clear_record
from dflow_node cimport DFLOW_NO_DTYPE, dflow_api

import numpy as np


cdef extern from "Python.h" nogil:
    void Py_FatalError(const char* message)

cdef dflow_api table  # filled in by native.api, before any node or program can see it
cdef object generic = np.generic


cdef dflow_api* api_table() noexcept nogil:
    return &table


cdef Msg* new_msg(const df_header* header) noexcept nogil:
    cdef Msg* msg = <Msg*>malloc(sizeof(Msg))
    if msg == NULL:
        Py_FatalError(b"dflow: no memory left for a message's record")
    msg.api = &table
    msg.refs = 1
    msg.passed_by = NULL
    msg.origin = NULL
    msg.type = DF_MSG_TENSOR
    msg.guarded = msg.as_tensor = False
    if header == NULL:
        clear_record(&msg.header, sizeof(df_header))
    else:
        msg.header = header[0]
    msg.tensor.block = NULL
    msg.tensor.data = NULL
    msg.tensor.nbytes = msg.tensor.ndim = 0
    msg.tensor.dtype = DFLOW_NO_DTYPE
    msg.tensor.readonly = msg.tensor.binary = False
    return msg


cdef Msg* share_msg(const Msg* source) noexcept nogil:
    cdef Msg* msg = new_msg(&source.header)
    msg.origin = source.origin
    msg.type = source.type
    msg.guarded = source.guarded
    msg.as_tensor = source.as_tensor
    df_tensor_share(&msg.tensor, &source.tensor)
    return msg


cdef bint copy_data(Msg* msg) noexcept nogil:
    cdef df_block* block
    if msg.tensor.block != NULL:
        block = block_alloc(msg.tensor.nbytes, 0)
        if block == NULL:
            return False
        if msg.tensor.nbytes:
            memcpy(block.data, msg.tensor.data, msg.tensor.nbytes)
        df_block_release(msg.tensor.block)
        msg.tensor.block = block
        msg.tensor.data = block.data
    msg.origin = NULL
    msg.guarded = msg.tensor.readonly = False
    return True


cdef int fill_tensor(Msg* msg, object value) except -1:
    cdef df_block* block
    msg.as_tensor = type(value) is Tensor
    if not borrow_tensor(value, &msg.tensor):
        if array_type(value) >= 0:
            return copy_array(value, &msg.tensor)
        borrow_tensor(as_tensor(value), &msg.tensor)
    elif not msg.as_tensor:
        msg.origin = <PyObject*>value
    elif (<Tensor>value).encoding is not None:
        block = block_owned_by(value, msg.tensor.data, msg.tensor.nbytes)
        df_block_release(msg.tensor.block)
        msg.tensor.block = block
        msg.origin = <PyObject*>value
    # C may assume that elements are aligned, and a string's header is two int64.
    cdef uintptr_t alignment = df_type_size(msg.tensor.dtype) or 8
    if <uintptr_t>msg.tensor.data & (alignment - 1) and not copy_data(msg):
        raise MemoryError(f"cannot allocate {msg.tensor.nbytes} bytes")
    if msg.tensor.dtype == DF_TYPE_STRING:
        msg.tensor.readonly = True
    return 0


cdef int fill_bytes(Msg* msg, object buffer, int type) except -1:
    cdef bint readonly
    msg.tensor.block = block_of_buffer(buffer, &readonly)
    msg.tensor.data = msg.tensor.block.data
    msg.tensor.nbytes = msg.tensor.block.size
    msg.tensor.readonly = readonly
    msg.type = type
    return 0


cdef Msg* native_from_plain(object value) except? NULL:
    cdef bint is_bytes = type(value) is bytes or type(value) is bytearray
    if not (is_bytes or value is None or type(value) is Tensor):
        if not cnp.PyArray_CheckExact(value) or array_type(value) < 0:
            return NULL
    cdef Msg* msg = new_msg(NULL)
    try:
        if is_bytes:
            fill_bytes(msg, value, DF_MSG_RAW)
            msg.origin = <PyObject*>value
        elif value is not None:
            fill_tensor(msg, value)
    except BaseException:
        release_msg(msg)
        raise
    return msg


cdef Msg* try_native(object value) noexcept:
    if value is None or (registered_types and type(value) in registered_types):
        return NULL  # a UDF is to get its bytes, and a C node the array
    try:
        return native_from_plain(value)
    except Exception:
        return NULL


cdef Msg* native_from_value(object value) except NULL:
    cdef Msg* msg = native_from_plain(value)
    if msg != NULL:
        return msg
    if type(value) is FlowMsg:
        return native_from_message(<FlowMsg>value)
    if type(value) is str:
        value = Tensor(value)
    elif type(value) in (bool, int, float, list, tuple) or isinstance(value, generic):
        value = as_tensor(np.asarray(value))
        if (<Tensor>value).tensor.dtype != DF_TYPE_STRING:
            value = as_array(<Tensor>value)
    elif cnp.PyArray_CheckExact(value):
        value = as_tensor(value)  # strings, or an error that names the dtype
    return native_from_message(make_msg(value, NULL))


cdef Msg* native_from_message(FlowMsg message) except NULL:
    payload = message.payload
    cdef Msg* msg = new_msg(&message.header)
    try:
        if payload is None:
            pass
        elif message.msg_type == DF_MSG_TENSOR or type(payload) is Tensor:
            fill_tensor(msg, payload)
            if message.serialized:
                msg.origin = NULL
        else:
            fill_bytes(msg, payload_bytes(message), message.msg_type)
    except BaseException:
        release_msg(msg)
        raise
    msg.type = message.msg_type
    return msg


cdef object raise_payload(const Msg* msg):
    """The value, or the bytes of one that is serialized."""
    cdef Tensor tensor
    if msg.tensor.block == NULL:
        return None
    if msg.origin != NULL:
        if not msg.guarded or type(<object>msg.origin) is bytes:
            return <object>msg.origin
        if msg.as_tensor:
            return readonly_view(<Tensor>msg.origin)
    if msg.tensor.dtype == DFLOW_NO_DTYPE:
        return view_bytes(
            <df_block*>msg.tensor.block, <void*>msg.tensor.data, msg.tensor.nbytes,
            msg.tensor.readonly,
        )
    tensor = make_tensor(&msg.tensor)
    if msg.as_tensor or msg.type != DF_MSG_TENSOR or msg.tensor.dtype == DF_TYPE_STRING:
        return tensor
    return as_array(tensor)


cdef inline bint is_serialized(const Msg* msg) noexcept:
    if msg.tensor.block == NULL or msg.type == DF_MSG_TENSOR:
        return False
    return msg.type != DF_MSG_RAW or msg.tensor.dtype != DFLOW_NO_DTYPE


cdef object value_from_native(const Msg* msg):
    return value_of(message_from_native(msg)) if is_serialized(msg) else raise_payload(msg)


cdef FlowMsg message_from_native(const Msg* msg):
    cdef FlowMsg message = make_msg(None, &msg.header)
    message.payload = raise_payload(msg)
    message.msg_type = msg.type
    message.serialized = is_serialized(msg)
    return message
