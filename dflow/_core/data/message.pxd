cimport cython
from libc.stdint cimport int32_t, uint16_t, uint32_t, uint64_t, uint8_t


cdef extern from "df_header.h" nogil:
    enum:
        DF_MAX_USER_DATA
        DF_FLAG_EOS
        DF_FLAG_SEG

    ctypedef struct df_header:
        uint64_t transaction_id
        uint64_t start_time
        uint64_t end_time
        uint32_t flow_flags
        uint32_t route_label
        uint32_t data_label
        int32_t ret_code
        uint8_t user_data_size
        uint8_t user_data[64]


cdef enum:
    DF_MSG_TENSOR = 0
    DF_MSG_RAW = 1
    DF_MSG_PICKLED = 65535


@cython.final
cdef class FlowInfo:
    cdef df_header header


@cython.final
cdef class FlowMsg:
    cdef df_header header
    cdef object payload  # None for an empty message
    cdef uint16_t msg_type
    # The payload's bytes are the serialized form of `msg_type`, not the value: after
    # set_msg_type(), or when a type that nobody registered was decoded. value_of() allows for it.
    cdef bint serialized


# A NULL header stands for all zeroes. Nothing is copied or serialized.
cdef FlowInfo make_info(const df_header* header)
cdef FlowMsg make_msg(object value, const df_header* header)

# The type that a message of `value` has.
cdef int msg_type_of(object value) except -1

# msg.value
cdef object value_of(FlowMsg msg)

# The payload as a contiguous memoryview of bytes, serialized if need be. May be read-only.
cdef object payload_bytes(FlowMsg msg)
