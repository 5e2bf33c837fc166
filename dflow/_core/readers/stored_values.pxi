# How a recording holds a value: as one message, and a form that says which Python type it had.

cimport numpy as cnp
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.float cimport PyFloat_AS_DOUBLE
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t

from dflow._core.data cimport (
    DF_MSG_PICKLED, DF_MSG_TENSOR, Encoder, FlowMsg, Tensor, array_type, copy_of, df_header,
    make_msg,
)

import numpy as np

FORMS = ("message", "pickle", "array", "scalar", "number", "text", "bytes", "bytearray")

cdef enum:
    AS_MESSAGE
    AS_PICKLE
    AS_ARRAY
    AS_SCALAR
    AS_NUMBER
    AS_TEXT
    AS_BYTES
    AS_BYTEARRAY
    FORM_COUNT

# A message's topic, unless that is the input of this number.
cdef enum:
    EVENTS = -1
    FAILURES = -2
    ABSENCES = -3
    UNSTORABLE = -4
    FIRST_OUTPUT = -5  # and downwards


def channel_of(key):
    """The names of the topic and the form that a key of `store_value` stands for."""
    topic, form = divmod(key, len(FORMS))
    names = {EVENTS: "events", FAILURES: "failure", ABSENCES: "absence", UNSTORABLE: "unstorable"}
    port = f"input/{topic}" if topic >= 0 else f"output/{FIRST_OUTPUT - topic}"
    return names.get(topic, port), FORMS[form]


cdef tuple store_value(int topic, object value, const df_header* header):
    """A key for its topic and form, and the message's bytes. A FlowMsg keeps its own type."""
    cdef FlowMsg msg
    cdef int form = AS_MESSAGE
    kind = type(value)
    if kind is FlowMsg:
        msg = make_msg(None, header)
        msg.payload, msg.msg_type = (<FlowMsg>value).payload, (<FlowMsg>value).msg_type
        msg.serialized = (<FlowMsg>value).serialized
    elif kind is float or kind is bool or (kind is int and INT64_MIN <= value <= INT64_MAX):
        form, msg = AS_NUMBER, make_msg(as_array(value), header)
    elif kind is str:
        form, msg = AS_TEXT, make_msg(value.encode(errors="surrogatepass"), header)
    elif cnp.PyArray_Check(value) or cnp.PyArray_CheckScalar(value):
        array = value if cnp.PyArray_Check(value) else np.asarray(value)
        form, msg = AS_ARRAY if array is value else AS_SCALAR, make_msg(array, header)
        is_plain = array_type(array) >= 0 and cnp.PyArray_ISNOTSWAPPED(<cnp.ndarray>array)
        if msg.msg_type == DF_MSG_TENSOR and not is_plain:
            msg.msg_type = DF_MSG_PICKLED
        if msg.msg_type != DF_MSG_TENSOR:
            form, msg.payload = AS_MESSAGE, value
    else:
        msg = make_msg(value, header)
        if kind is bytes or kind is bytearray:
            form = AS_BYTES if kind is bytes else AS_BYTEARRAY
    cdef Encoder encoder = Encoder(msg)
    data = PyBytes_FromStringAndSize(NULL, encoder.size)
    encoder.write(PyBytes_AS_STRING(data))
    return topic * FORM_COUNT + (AS_PICKLE if msg.msg_type == DF_MSG_PICKLED else form), data


cdef cnp.ndarray as_array(object number):
    cdef cnp.ndarray array
    if type(number) is bool:
        return np.array(number)
    if type(number) is float:
        array = cnp.PyArray_SimpleNew(0, NULL, cnp.NPY_FLOAT64)
        (<double*>cnp.PyArray_DATA(array))[0] = PyFloat_AS_DOUBLE(number)
    else:
        array = cnp.PyArray_SimpleNew(0, NULL, cnp.NPY_INT64)
        (<int64_t*>cnp.PyArray_DATA(array))[0] = number
    return array


def restore_value(str form not None, data, bint allow_pickle):
    """The message, with a value of the type that was stored and with memory of its own."""
    cdef FlowMsg msg = FlowMsg.from_bytes(data, allow_pickle=allow_pickle)
    value = msg.payload
    if form in ("message", "pickle"):
        if type(value) is Tensor:
            msg.payload = copy_of(<Tensor>value)
        elif type(value) is memoryview:
            msg.payload = memoryview(bytearray(value))
        return msg
    if form == "array":
        value = value.numpy(copy=True)
    elif form == "scalar":
        value = value.numpy()[()]
    elif form == "number":
        value = value.numpy().item()
    elif form == "text":
        value = str(value, errors="surrogatepass")
    else:
        value = {"bytes": bytes, "bytearray": bytearray}[form](value)
    return make_msg(value, &msg.header)
