# What a consumer sees of a value: the object itself, a read-only view of it, or a snapshot.

cimport numpy as cnp
from libc.stdint cimport int64_t

from dflow._core.data cimport (
    FlowMsg, Msg, Tensor, copy_memory, copy_of, make_msg, message_from_native, msg_type_of,
    readonly_view, value_from_native, value_of,
)
from dflow._core.engine cimport Core, Payload, Token

from dflow._core.runners.copies import copy_object
from dflow.codecs import msg_type_register

cdef dict registered_types = msg_type_register._by_class
cdef frozenset IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes})


cdef object copy_ndarray(cnp.ndarray array):
    """`array.copy(order="K")`, less NumPy's set-up where the bytes can be copied as they are."""
    cdef int number = cnp.PyArray_TYPE(array)
    if not (
        cnp.PyArray_CheckExact(array) and cnp.PyArray_ISCARRAY_RO(array)
        and cnp.PyTypeNum_ISNUMBER(number)
    ):
        return cnp.PyArray_NewCopy(array, cnp.NPY_KEEPORDER)
    cdef cnp.ndarray copy = cnp.PyArray_SimpleNew(
        cnp.PyArray_NDIM(array), cnp.PyArray_DIMS(array), number
    )
    copy_memory(cnp.PyArray_DATA(copy), cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array))
    return copy


cdef object snapshot(object value, int64_t* copied):
    if type(value) is Tensor:
        copied[0] += (<Tensor>value).tensor.nbytes
        return copy_of(<Tensor>value)
    if type(value) in IMMUTABLE:
        return value
    if cnp.PyArray_CheckExact(value) and not cnp.PyArray_ISOBJECT(<cnp.ndarray>value):
        copied[0] += cnp.PyArray_NBYTES(<cnp.ndarray>value)
        if registered_types and type(value) in registered_types:
            return copy_object(value)
        return copy_ndarray(<cnp.ndarray>value)
    if type(value) is memoryview:
        copied[0] += value.nbytes
        return memoryview(bytearray(value))
    if type(value) is FlowMsg:
        return retyped(<FlowMsg>value, snapshot((<FlowMsg>value).payload, copied))
    return copy_object(value)


cdef FlowMsg retyped(FlowMsg like, object payload):
    """A message with the header and type of `like`."""
    cdef FlowMsg msg = make_msg(payload, &like.header)
    msg.msg_type = like.msg_type
    msg.serialized = like.serialized
    return msg


def copy_message(FlowMsg msg not None):
    """A message with a header of its own, and the same payload."""
    return retyped(msg, msg.payload)


cdef object guard(Core* core, object value, int64_t* copied):
    """Keep one of a value's several consumers from changing it under the others."""
    if core.graph.by_value:
        return snapshot(value, copied)
    if type(value) is Tensor:
        return readonly_view(<Tensor>value)
    if not cnp.PyArray_Check(value):
        return value
    value = value.view()
    cnp.PyArray_CLEARFLAGS(<cnp.ndarray>value, cnp.NPY_ARRAY_WRITEABLE)
    return value


cdef FlowMsg read_wrapped(Core* core, Payload* payload, bint shared, int64_t* copied):
    cdef FlowMsg stored
    if payload.object == NULL:
        stored = message_from_native(<Msg*>payload.native)
    else:
        stored = <FlowMsg>payload.object
    return retyped(stored, guard(core, stored.payload, copied) if shared else stored.payload)


cdef object read_payload(Core* core, Payload* payload, bint shared, int64_t* copied):
    cdef Token* part
    if payload == NULL:
        return None
    shared = shared or payload.shared
    if payload.is_list:
        items = []
        part = payload.parts
        while part != NULL:
            items.append(read_payload(core, part.payload, shared, copied))
            part = part.next
        return items
    if payload.is_template:
        return snapshot(<object>payload.object, copied)
    if payload.wrapped:
        return value_of(read_wrapped(core, payload, shared, copied))
    if payload.object == NULL:
        value = value_from_native(<Msg*>payload.native)
    else:
        value = <object>payload.object
    return guard(core, value, copied) if shared else value


cdef object read_guarded(Core* core, Token* token, int64_t* copied):
    return read_payload(core, token.payload, False, copied)


cdef FlowMsg read_message(Core* core, Token* token, int64_t* copied):
    """The token's value and header, as a message of the consumer's own."""
    cdef FlowMsg msg
    cdef Payload* payload = token.payload
    if payload == NULL or not (payload.wrapped or (payload.object == NULL and not payload.is_list)):
        return make_msg(read_value(core, token, copied), &token.header)
    msg = read_wrapped(core, payload, payload.shared, copied)
    msg.header = token.header
    return msg


cdef object unwrap(FlowMsg msg, bint by_value, int64_t* copied):
    """What to send for a message: its value, or a private message if its type would be lost."""
    payload = snapshot(msg.payload, copied) if by_value else msg.payload
    if msg.serialized or type(payload) is FlowMsg or msg.msg_type != msg_type_of(payload):
        return retyped(msg, payload)
    return payload
