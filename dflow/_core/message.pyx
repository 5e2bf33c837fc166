# Inline, the memset that clears each new object is a `rep stos`, which starts slowly.
# distutils: extra_compile_args = -fno-builtin-memset
"""FlowInfo, a message's header, and FlowMsg, a header with one payload."""

cimport cython
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from libc.stdint cimport INT32_MAX, INT32_MIN, UINT32_MAX, UINT64_MAX
from libc.string cimport memcpy

from dflow._core.arrays cimport array_type
from dflow._core.tensor cimport Tensor, as_tensor, bytes_of

from enum import IntFlag
from importlib import import_module
from operator import index
from pickle import PickleBuffer

import numpy as np

from dflow.codecs import deserialize, msg_type_register, serialize
from dflow.errors import DfException

__all__ = ["MAX_MESSAGE_SIZE", "MAX_USER_DATA_SIZE", "FlowFlag", "FlowInfo", "FlowMsg"]

MAX_USER_DATA_SIZE = DF_MAX_USER_DATA
MAX_MESSAGE_SIZE = 4 << 30

FlowFlag = IntFlag(
    "FlowFlag",
    {"DATA_FLOW_FLAG_EOS": DF_FLAG_EOS, "DATA_FLOW_FLAG_SEG": DF_FLAG_SEG},
    module=__name__,
)
FlowFlag.__doc__ = "Bits of `flow_flags`: the end of the stream, and the end of a segment."

cdef type ndarray = np.ndarray
cdef dict registered_types = msg_type_register._by_class
cdef dict modules = {}


cdef object layout():
    """The codec, which is built on this module and so is loaded on first use."""
    module = modules.get("layout")
    if module is None:
        module = modules["layout"] = import_module("dflow._core.layout")
    return module


cdef object in_range(str name, object value, object low, object high):
    try:
        number = index(value)
    except TypeError:
        raise TypeError(f"{name} must be an int, not {type(value).__name__}") from None
    if not low <= number <= high:
        raise DfException(f"{name} must be from {low} to {high}, not {number}")
    return number


cdef int check_user_range(object size, object offset) except -1:
    if index(size) <= 0:
        raise DfException(f"user data is at least 1 byte long, not {size}")
    if index(offset) < 0 or offset + size > DF_MAX_USER_DATA:
        raise DfException(
            f"{size} bytes at offset {offset} do not lie within the {DF_MAX_USER_DATA} bytes of "
            "user data; send more as an input"
        )
    return 0


cdef tuple fields_of(const df_header* header):
    return (
        header.start_time, header.end_time, header.flow_flags, header.transaction_id,
        header.ret_code, header.route_label, header.data_label,
        (<const char*>header.user_data)[:header.user_data_size],
    )


@cython.final
@cython.freelist(8)
cdef class FlowInfo:
    """FlowInfo(start_time=0, end_time=0, flow_flags=0, transaction_id=0)

    What travels with a value: its times, flags, transaction id and 64 bytes of user data.
    """

    def __init__(self, start_time=0, end_time=0, flow_flags=0, transaction_id=0):
        self.start_time = start_time
        self.end_time = end_time
        self.flow_flags = flow_flags
        self.transaction_id = transaction_id

    @property
    def start_time(self):
        return self.header.start_time

    @start_time.setter
    def start_time(self, value):
        self.header.start_time = in_range("start_time", value, 0, UINT64_MAX)

    @property
    def end_time(self):
        return self.header.end_time

    @end_time.setter
    def end_time(self, value):
        self.header.end_time = in_range("end_time", value, 0, UINT64_MAX)

    @property
    def flow_flags(self):
        return self.header.flow_flags

    @flow_flags.setter
    def flow_flags(self, value):
        self.header.flow_flags = in_range("flow_flags", value, 0, UINT32_MAX)

    @property
    def transaction_id(self):
        return self.header.transaction_id

    @transaction_id.setter
    def transaction_id(self, value):
        self.header.transaction_id = in_range("transaction_id", value, 0, UINT64_MAX)

    @property
    def ret_code(self):
        return self.header.ret_code

    @ret_code.setter
    def ret_code(self, value):
        self.header.ret_code = in_range("ret_code", value, INT32_MIN, INT32_MAX)

    @property
    def route_label(self):
        return self.header.route_label

    @route_label.setter
    def route_label(self, value):
        self.header.route_label = in_range("route_label", value, 0, UINT32_MAX)

    @property
    def data_label(self):
        return self.header.data_label

    @data_label.setter
    def data_label(self, value):
        self.header.data_label = in_range("data_label", value, 0, UINT32_MAX)

    @property
    def user_data(self):
        """A copy of all 64 bytes."""
        return self.get_user_data(DF_MAX_USER_DATA)

    @property
    def data_size(self):
        """The end of the highest byte of user data that was written."""
        return self.header.user_data_size

    def set_user_data(self, user_data, offset=0):
        """Copy the bytes of a buffer in at `offset`. Raises DfException if none or too many."""
        try:
            view = memoryview(user_data)
        except TypeError:
            raise DfException(
                f"user data must be bytes or another buffer, not {type(user_data).__name__}"
            ) from None
        offset = index(offset)
        check_user_range(view.nbytes, offset)
        cdef bytes data = view.tobytes()
        cdef Py_ssize_t start = offset
        with cython.critical_section(self):
            memcpy(&self.header.user_data[start], <char*>data, len(data))
            self.header.user_data_size = max(self.header.user_data_size, start + len(data))

    def get_user_data(self, size=0, offset=0):
        """A new bytearray of `size` bytes from `offset`. Raises DfException if none or too many."""
        size, offset = index(size), index(offset)
        check_user_range(size, offset)
        return PyByteArray_FromStringAndSize(<char*>&self.header.user_data[<int>offset], size)

    def __eq__(self, other):
        if type(other) is not FlowInfo:
            return NotImplemented
        return fields_of(&self.header) == fields_of(&(<FlowInfo>other).header)

    def __reduce__(self):
        return _unpickle_info, fields_of(&self.header)

    def __repr__(self):
        return (
            f"FlowInfo(start_time={self.start_time}, end_time={self.end_time}, "
            f"flow_flags={self.flow_flags}, transaction_id={self.transaction_id})"
        )


@cython.final
@cython.freelist(8)
cdef class FlowMsg:
    """FlowMsg(value=None, info=None)

    A header and one payload, which is held by reference. An array or Tensor is a tensor, bytes are
    raw, None is empty, and another object is of its registered type or else of the pickled type.
    Messages are equal if their headers, types and payloads are, bit for bit.
    """

    def __init__(self, value=None, info=None):
        if info is not None:
            self.info = info
        cdef int msg_type = msg_type_of(value)
        with cython.critical_section(self):
            self.msg_type = msg_type
            self.serialized = False
            self.payload = value

    @property
    def value(self):
        return value_of(self)

    @property
    def info(self):
        """A copy of the header. Assign to `info` to change the message's."""
        return make_info(&self.header)

    @info.setter
    def info(self, info):
        if type(info) is not FlowInfo:
            raise TypeError(f"info must be a FlowInfo, not {type(info).__name__}")
        self.header = (<FlowInfo>info).header

    def get_tensor(self):
        """The payload as a Tensor, or None if it is not a tensor.

        An ndarray is wrapped, or copied if it cannot be, and the Tensor becomes the payload, so
        that what is done to it travels with the message.
        """
        with cython.critical_section(self):
            if self.msg_type != DF_MSG_TENSOR or self.payload is None:
                return None
            if type(self.payload) is not Tensor:
                self.payload = as_tensor(self.payload)
            return self.payload

    def get_raw_data(self):
        """The payload's bytes as a writable memoryview.

        An object is serialized anew on each call. Read-only bytes are copied first, and the copy
        becomes the payload of a raw message.
        """
        view = payload_bytes(self)
        if view.readonly:
            view = memoryview(bytearray(view))
            with cython.critical_section(self):
                if self.payload is not None and (self.serialized or self.msg_type == DF_MSG_RAW):
                    self.payload = view
        return view

    def get_msg_type(self):
        return self.msg_type

    def set_msg_type(self, msg_type):
        """Declare the payload's bytes to be a message of that type."""
        cdef int wanted = in_range("msg_type", msg_type, 0, DF_MSG_PICKLED)
        with cython.critical_section(self):
            if self.payload is not None and wanted != self.msg_type:
                if wanted == DF_MSG_TENSOR and type(self.payload) is not Tensor:
                    raise DfException("only a message that holds a tensor can be of tensor type")
                if self.msg_type == DF_MSG_TENSOR:
                    self.payload = as_tensor(self.payload)
                elif not self.serialized:
                    self.payload = payload_bytes(self)
                self.serialized = wanted != DF_MSG_TENSOR
            self.msg_type = wanted

    def get_ret_code(self):
        return self.header.ret_code

    def set_ret_code(self, ret_code):
        self.header.ret_code = in_range("ret_code", ret_code, INT32_MIN, INT32_MAX)

    def get_start_time(self):
        return self.header.start_time

    def set_start_time(self, start_time):
        self.header.start_time = in_range("start_time", start_time, 0, UINT64_MAX)

    def get_end_time(self):
        return self.header.end_time

    def set_end_time(self, end_time):
        self.header.end_time = in_range("end_time", end_time, 0, UINT64_MAX)

    def get_flow_flags(self):
        return self.header.flow_flags

    def set_flow_flags(self, flow_flags):
        self.header.flow_flags = in_range("flow_flags", flow_flags, 0, UINT32_MAX)

    def get_transaction_id(self):
        return self.header.transaction_id

    def set_transaction_id(self, transaction_id):
        self.header.transaction_id = in_range("transaction_id", transaction_id, 0, UINT64_MAX)

    def set_route_label(self, route_label):
        self.header.route_label = in_range("route_label", route_label, 0, UINT32_MAX)

    def to_bytes(self, *, max_size=MAX_MESSAGE_SIZE):
        """The message in dflow's layout. Raises LayoutError if it takes over `max_size` bytes."""
        return layout().encode(self, max_size)

    @staticmethod
    def from_bytes(buffer, *, allow_pickle=False, max_size=MAX_MESSAGE_SIZE):
        """Decode exactly one message. A tensor or raw payload shares the buffer's memory.

        Raises LayoutError, naming the field, for anything else. Unpickling can run any code, so a
        pickled payload is refused unless `allow_pickle` is true.
        """
        return layout().decode(buffer, allow_pickle, max_size)

    def __eq__(self, other):
        if type(other) is not FlowMsg:
            return NotImplemented
        cdef FlowMsg that = <FlowMsg>other
        return (
            self.msg_type == that.msg_type
            and fields_of(&self.header) == fields_of(&that.header)
            and same_payload(self, that)
        )

    def __reduce_ex__(self, protocol):
        with cython.critical_section(self):
            payload, msg_type, serialized = self.payload, self.msg_type, self.serialized
        if payload is not None and (
            isinstance(payload, memoryview) or not serialized and DF_MSG_RAW < msg_type < 65535
        ):
            # A registered class need not be one that pickle can handle.
            view = payload_bytes(self)
            payload = PickleBuffer(view) if protocol >= 5 else bytearray(view)
            serialized = msg_type != DF_MSG_RAW
        return _unpickle_msg, (payload, msg_type, serialized, self.info)

    def __repr__(self):
        return (
            f"FlowMsg(msg_type={self.msg_type}, ret_code={self.header.ret_code}, "
            f"start_time={self.header.start_time}, end_time={self.header.end_time}, "
            f"transaction_id={self.header.transaction_id}, flow_flags={self.header.flow_flags})"
        )


cdef FlowInfo make_info(const df_header* header):
    cdef FlowInfo info = FlowInfo.__new__(FlowInfo)
    if header != NULL:
        info.header = header[0]
    return info


cdef FlowMsg make_msg(object value, const df_header* header):
    cdef FlowMsg msg = FlowMsg.__new__(FlowMsg)
    if header != NULL:
        msg.header = header[0]
    msg.msg_type = msg_type_of(value)
    msg.payload = value
    return msg


cdef bint holds_strings(object array) except -1:
    kind = array.dtype.kind
    if kind in "US":
        return True
    if kind not in "OT":
        return False
    wanted = bytes if array.size and isinstance(array.flat[0], bytes) else str
    for item in array.flat:
        if not isinstance(item, wanted):
            return False
    return True


cdef int msg_type_of(object value) except -1:
    cls = type(value)
    if value is None or cls is Tensor:
        return DF_MSG_TENSOR
    # Another subclass of ndarray, such as a masked array, is more than its elements.
    if cls is ndarray or (isinstance(value, ndarray) and cls is np.memmap):
        if array_type(value) >= 0 or holds_strings(value):
            return DF_MSG_TENSOR
    registered = registered_types.get(cls)
    if registered is not None:
        return registered
    return DF_MSG_RAW if cls is bytes or cls is bytearray or cls is memoryview else DF_MSG_PICKLED


cdef object value_of(FlowMsg msg):
    with cython.critical_section(msg):
        if not msg.serialized:
            return msg.payload
    view = payload_bytes(msg)
    if msg.msg_type != DF_MSG_PICKLED and not msg_type_register.registered(msg.msg_type):
        return view
    value = deserialize(msg.msg_type, view)
    with cython.critical_section(msg):
        msg.payload = value
        msg.serialized = False
    return value


cdef object payload_bytes(FlowMsg msg):
    with cython.critical_section(msg):
        payload, msg_type, serialized = msg.payload, msg.msg_type, msg.serialized
    if payload is None:
        return memoryview(b"")
    if msg_type == DF_MSG_TENSOR or (serialized and type(payload) is Tensor):
        return bytes_of(as_tensor(payload))
    view = memoryview(
        payload if serialized or msg_type == DF_MSG_RAW else serialize(msg_type, payload)
    )
    return view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())


cdef bint same_payload(FlowMsg first, FlowMsg second) except -1:
    cdef Tensor a, b
    with cython.critical_section(first, second):
        mine, theirs = first.payload, second.payload
    if mine is None or theirs is None:
        return mine is theirs
    if first.msg_type == DF_MSG_TENSOR:
        a, b = as_tensor(mine), as_tensor(theirs)
        return (
            (a.desc, a.tensor.binary, a.encoding) == (b.desc, b.tensor.binary, b.encoding)
            and bytes_of(a) == bytes_of(b)
        )
    mine, theirs = payload_bytes(first), payload_bytes(second)
    if mine == theirs:
        return True
    if first.msg_type != DF_MSG_PICKLED or first.serialized or second.serialized:
        return False
    # An object and its unpickled copy need not pickle alike (a set may change its order).
    return repickled(mine) == theirs or repickled(theirs) == mine


cdef object repickled(object data):
    return serialize(DF_MSG_PICKLED, deserialize(DF_MSG_PICKLED, data))


def _unpickle_info(start, end, flags, transaction_id, ret_code, route_label, data_label, user_data):
    info = FlowInfo(start, end, flags, transaction_id)
    info.ret_code, info.route_label, info.data_label = ret_code, route_label, data_label
    if user_data:
        info.set_user_data(user_data)
    return info


def _unpickle_msg(payload, uint16_t msg_type, bint serialized, FlowInfo info not None):
    cdef FlowMsg msg = make_msg(None, &info.header)
    msg.payload = memoryview(payload) if isinstance(payload, PickleBuffer) else payload
    msg.msg_type = msg_type
    msg.serialized = serialized
    return msg
