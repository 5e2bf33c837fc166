# The byte layout of a message, version 1. docs/message-layout.md is its definition.

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from libc.stdint cimport INT64_MAX, int64_t, uint64_t, uint8_t
from libc.string cimport memcmp, memcpy, memset

from operator import index

from dflow._core.data.encoding_section import pack_encoding, unpack_encoding
from dflow.codecs import deserialize, msg_type_register
from dflow.dtypes import DTYPES
from dflow.errors import LayoutError


cdef extern from *:
    """
    #if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
    #error "the layout is little-endian, and payloads are shared as they lie"
    #endif
    """


cdef enum:
    VERSION = 1
    FIXED_SIZE = 128
    ALIGNMENT = 64

cdef enum:
    KIND_EMPTY = 0
    KIND_TENSOR = 1
    KIND_TEXTS = 2
    KIND_BYTE_STRINGS = 3
    KIND_RAW = 4
    KIND_REGISTERED = 5
    KIND_PICKLED = 6

cdef const char* MAGIC = b"DFLW"

# Where each field of the fixed part ends.
cdef tuple FIELD_ENDS = (
    ("magic", 4), ("version", 6), ("msg_type", 8), ("kind", 9), ("dtype", 10), ("rank", 11),
    ("user_data_size", 12), ("encoding_size", 16), ("payload_size", 24), ("transaction_id", 32),
    ("start_time", 40), ("end_time", 48), ("flow_flags", 52), ("route_label", 56),
    ("data_label", 60), ("ret_code", 64), ("user_data", 128),
)


cdef inline bint is_tensor(int kind) noexcept:
    return KIND_TENSOR <= kind <= KIND_BYTE_STRINGS


cdef inline int kind_of_bytes(int msg_type) noexcept:
    if msg_type == DF_MSG_RAW:
        return KIND_RAW
    return KIND_PICKLED if msg_type == DF_MSG_PICKLED else KIND_REGISTERED


cdef inline size_t shape_end(const fixed_part* fixed) noexcept:
    return FIXED_SIZE + 8 * fixed.rank


cdef inline size_t payload_start(const fixed_part* fixed) noexcept:
    return (shape_end(fixed) + fixed.encoding_size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


cdef inline bint all_zero(const char* data, size_t size) noexcept:
    return size == 0 or (data[0] == 0 and memcmp(data, data + 1, size - 1) == 0)


cdef uint64_t checked_limit(object max_size) except? 0:
    if index(max_size) < 0:
        raise ValueError(f"max_size must be a number of bytes, not {max_size}")
    return max_size if max_size < INT64_MAX else INT64_MAX


cdef int check_size(size_t offset, uint64_t payload_size, uint64_t max_size) except -1:
    if payload_size > max_size or offset + payload_size > max_size:
        raise LayoutError(
            "payload_size",
            f"a payload of {payload_size} bytes puts the message over the limit of {max_size} "
            "bytes; split it, or raise max_size",
        )
    return 0


cdef int check_stored_rank(int rank) except -1:
    if rank > DF_MAX_RANK:
        raise LayoutError("rank", f"{rank} is over the limit of {DF_MAX_RANK} dimensions")
    return 0


@cython.final
cdef class Encoder:
    """Encoder(msg, max_size=MAX_MESSAGE_SIZE)

    Measures a message, so that it can be written straight into memory of the caller's. An object
    is serialized here, once; a tensor's data is read only when it is written.
    """

    def __cinit__(self, FlowMsg msg not None, max_size=MAX_MESSAGE_SIZE):
        cdef uint64_t limit = checked_limit(max_size)
        cdef fixed_part* fixed = &self.fixed
        with cython.critical_section(msg):
            value, fixed.msg_type = msg.payload, msg.msg_type
        write_stored_header(&msg.header, fixed)
        self.encoding = b""
        if value is None:
            fixed.kind = KIND_EMPTY
        elif fixed.msg_type == DF_MSG_TENSOR:
            self.measure_tensor(value, limit)
        else:
            self.measure_bytes(msg)
        fixed.payload_size = self.payload.nbytes
        self.payload_offset = payload_start(fixed)
        check_size(self.payload_offset, fixed.payload_size, limit)
        self.size = self.payload_offset + fixed.payload_size

    def __dealloc__(self):
        df_tensor_release(&self.payload)

    cdef int measure_tensor(self, object value, uint64_t max_size) except -1:
        if not borrow_tensor(value, &self.payload):
            # Refuse what is too large before copying it.
            check_stored_rank(value.ndim)
            if array_type(value) >= 0:
                check_size(FIXED_SIZE, value.nbytes, max_size)
            borrow_tensor(as_tensor(value), &self.payload)
        if self.payload.dtype == DF_TYPE_STRING:
            self.fixed.kind = KIND_BYTE_STRINGS if self.payload.binary else KIND_TEXTS
        else:
            self.fixed.kind = KIND_TENSOR
        self.fixed.dtype = self.payload.dtype
        self.fixed.rank = self.payload.ndim
        if type(value) is Tensor and (<Tensor>value).encoding is not None:
            self.encoding = pack_encoding((<Tensor>value).encoding)
            self.fixed.encoding_size = len(self.encoding)
        return 0

    cdef int measure_bytes(self, FlowMsg msg) except -1:
        cdef bint readonly
        self.fixed.kind = kind_of_bytes(self.fixed.msg_type)
        self.payload.block = block_of_buffer(payload_bytes(msg), &readonly)
        self.payload.data = self.payload.block.data
        self.payload.nbytes = self.payload.block.size
        return 0

    cdef void write(self, char* to) noexcept:
        cdef size_t encoding_at = shape_end(&self.fixed)
        cdef size_t padding_at = encoding_at + self.fixed.encoding_size
        memcpy(to, &self.fixed, FIXED_SIZE)
        memcpy(to + FIXED_SIZE, self.payload.shape, encoding_at - FIXED_SIZE)
        memcpy(to + encoding_at, PyBytes_AS_STRING(self.encoding), PyBytes_GET_SIZE(self.encoding))
        memset(to + padding_at, 0, self.payload_offset - padding_at)
        copy_memory(to + self.payload_offset, self.payload.data, self.payload.nbytes)

    def write_into(self, buffer):
        """Write the message at the start of a writable buffer, and return its size."""
        cdef bint readonly
        cdef df_block* block = block_of_buffer(buffer, &readonly)
        try:
            if readonly or block.size < self.size:
                raise BufferError(f"the message needs a writable buffer of {self.size} bytes")
            self.write(<char*>block.data)
        finally:
            df_block_release(block)
        return self.size


cdef void write_stored_header(const df_header* header, fixed_part* fixed) noexcept:
    memcpy(fixed.magic, MAGIC, 4)
    fixed.version = VERSION
    fixed.transaction_id = header.transaction_id
    fixed.start_time = header.start_time
    fixed.end_time = header.end_time
    fixed.flow_flags = header.flow_flags
    fixed.route_label = header.route_label
    fixed.data_label = header.data_label
    fixed.ret_code = header.ret_code
    fixed.user_data_size = min(header.user_data_size, <uint8_t>DF_MAX_USER_DATA)
    memcpy(fixed.user_data, header.user_data, fixed.user_data_size)


cdef void read_stored_header(const fixed_part* fixed, df_header* header) noexcept:
    header.transaction_id = fixed.transaction_id
    header.start_time = fixed.start_time
    header.end_time = fixed.end_time
    header.flow_flags = fixed.flow_flags
    header.route_label = fixed.route_label
    header.data_label = fixed.data_label
    header.ret_code = fixed.ret_code
    header.user_data_size = fixed.user_data_size
    memcpy(header.user_data, fixed.user_data, DF_MAX_USER_DATA)


def encode(msg, max_size=MAX_MESSAGE_SIZE):
    """`msg.to_bytes()`."""
    cdef Encoder encoder = Encoder(msg, max_size)
    data = PyBytes_FromStringAndSize(NULL, encoder.size)
    encoder.write(PyBytes_AS_STRING(data))
    return data


cdef int refuse_truncated(size_t size, tuple field_ends) except -1:
    for name, end in field_ends:
        if size < end:
            raise LayoutError(
                name, f"the message is cut short at {size} bytes; this field ends at {end}"
            )
    return 0


cdef int read_fixed(const char* data, size_t size, fixed_part* fixed) except -1:
    # All checks are on this copy, as another process may be writing to the original.
    memcpy(fixed, data, min(size, <size_t>FIXED_SIZE))
    if size >= 4 and memcmp(fixed.magic, MAGIC, 4) != 0:
        raise LayoutError("magic", f"{fixed.magic[:4]!r} is not b'DFLW'; this is no dflow message")
    if size >= 6 and fixed.version != VERSION:
        raise LayoutError(
            "version", f"{fixed.version} is unknown; this release of dflow reads version {VERSION}"
        )
    if size < FIXED_SIZE:
        refuse_truncated(size, FIELD_ENDS)
    return 0


cdef int check_fixed(const fixed_part* fixed) except -1:
    cdef int kind = fixed.kind
    cdef bint fits
    if kind > KIND_PICKLED:
        raise LayoutError("kind", f"{kind} is no kind of payload")
    if is_tensor(kind):
        fits = fixed.msg_type == DF_MSG_TENSOR
    else:
        fits = fixed.msg_type != DF_MSG_TENSOR and kind == kind_of_bytes(fixed.msg_type)
    if not fits and kind != KIND_EMPTY:
        raise LayoutError("msg_type", f"{fixed.msg_type} cannot have a payload of kind {kind}")
    if kind == KIND_TENSOR:
        fits = df_type_size(fixed.dtype) > 0
    else:
        fits = fixed.dtype == (DF_TYPE_STRING if is_tensor(kind) else 0)
    if not fits:
        raise LayoutError("dtype", f"{fixed.dtype} is no data type of a payload of kind {kind}")
    check_stored_rank(fixed.rank)
    if fixed.rank and not is_tensor(kind):
        raise LayoutError("rank", f"{fixed.rank}, but only a tensor has dimensions")
    if fixed.user_data_size > DF_MAX_USER_DATA:
        raise LayoutError("user_data_size", f"{fixed.user_data_size} is over the limit of 64")
    if not all_zero(
        <char*>fixed.user_data + fixed.user_data_size, DF_MAX_USER_DATA - fixed.user_data_size
    ):
        raise LayoutError("user_data", f"not all 0 after the first {fixed.user_data_size} bytes")
    if fixed.encoding_size and kind != KIND_TENSOR:
        raise LayoutError("encoding_size", "only a tensor of numbers has an encoding")
    if fixed.payload_size and kind == KIND_EMPTY:
        raise LayoutError("payload_size", f"{fixed.payload_size}, but the message is empty")
    return 0


cdef int check_extent(const fixed_part* fixed, const char* data, size_t size) except -1:
    cdef size_t padding_at = shape_end(fixed) + fixed.encoding_size
    cdef size_t start = payload_start(fixed), end = start + fixed.payload_size
    if size < end:
        refuse_truncated(size, (
            ("shape", shape_end(fixed)), ("encoding", padding_at), ("padding", start),
            ("payload", end),
        ))
    if size > end:
        raise LayoutError(
            "payload_size",
            f"the message ends at byte {end}, and {size - end} trailing bytes follow; "
            "pass exactly one message",
        )
    if not all_zero(data + padding_at, start - padding_at):
        raise LayoutError("padding", "the bytes before the payload are not 0")
    return 0


cdef Tensor read_tensor(const fixed_part* fixed, df_block* block, char* data, bint readonly):
    cdef df_tensor found
    found.block = block
    found.data = data + payload_start(fixed)
    found.nbytes = fixed.payload_size
    found.dtype = fixed.dtype
    found.ndim = fixed.rank
    found.readonly = readonly
    found.binary = fixed.kind == KIND_BYTE_STRINGS
    memcpy(found.shape, data + FIXED_SIZE, 8 * fixed.rank)
    cdef int64_t count = df_tensor_count(&found)
    if count < 0:
        raise LayoutError(
            "shape", f"{list(shape_of(&found))} is negative, or its size overflows 63 bits"
        )
    if fixed.kind != KIND_TENSOR:
        check_strings(&found)
    elif found.nbytes != <size_t>(count * df_type_size(found.dtype)):
        raise LayoutError(
            "payload_size",
            f"{found.nbytes}, but shape {list(shape_of(&found))} of {DTYPES[found.dtype]} takes "
            f"{count * df_type_size(found.dtype)} bytes",
        )
    cdef Tensor tensor = make_tensor(&found)
    if fixed.encoding_size:
        section = view_bytes(block, data + shape_end(fixed), fixed.encoding_size, True)
        tensor.encoding = unpack_encoding(section, shape_of(&found), DTYPES[found.dtype])
    return tensor


cdef object read_object(int msg_type, object view):
    try:
        return deserialize(msg_type, view)
    except Exception as error:
        raise LayoutError(
            "payload", f"cannot be read as message type {msg_type}: {error!r}"
        ) from error


cdef FlowMsg decode_block(
    df_block* block, char* data, size_t size, bint readonly, bint allow_pickle, uint64_t max_size
):
    cdef fixed_part fixed
    read_fixed(data, size, &fixed)
    check_fixed(&fixed)
    check_size(payload_start(&fixed), fixed.payload_size, max_size)
    check_extent(&fixed, data, size)
    if fixed.kind == KIND_PICKLED and not allow_pickle:
        raise LayoutError(
            "kind",
            "the payload is pickled, and unpickling can run any code; "
            "pass allow_pickle=True if you trust the sender",
        )

    cdef FlowMsg msg = make_msg(None, NULL)
    read_stored_header(&fixed, &msg.header)
    msg.msg_type = fixed.msg_type
    if is_tensor(fixed.kind):
        msg.payload = read_tensor(&fixed, block, data, readonly)
    elif fixed.kind != KIND_EMPTY:
        view = view_bytes(block, data + payload_start(&fixed), fixed.payload_size, readonly)
        if fixed.kind == KIND_PICKLED or msg_type_register.registered(fixed.msg_type):
            msg.payload = read_object(fixed.msg_type, view)
        else:
            msg.payload = view
            msg.serialized = fixed.kind == KIND_REGISTERED
    return msg


def decode(buffer, bint allow_pickle=False, max_size=MAX_MESSAGE_SIZE):
    """`FlowMsg.from_bytes(buffer)`."""
    cdef uint64_t limit = checked_limit(max_size)
    cdef bint readonly
    cdef df_block* block = block_of_buffer(buffer, &readonly)
    try:
        return decode_block(block, <char*>block.data, block.size, readonly, allow_pickle, limit)
    finally:
        df_block_release(block)
