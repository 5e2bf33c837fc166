cimport cython
from libc.stdint cimport int32_t, uint16_t, uint32_t, uint64_t, uint8_t


# The first 128 bytes of a message, as docs/message-layout.md gives them.
cdef struct fixed_part:
    char magic[4]
    uint16_t version
    uint16_t msg_type
    uint8_t kind
    uint8_t dtype
    uint8_t rank
    uint8_t user_data_size
    uint32_t encoding_size
    uint64_t payload_size
    uint64_t transaction_id
    uint64_t start_time
    uint64_t end_time
    uint32_t flow_flags
    uint32_t route_label
    uint32_t data_label
    int32_t ret_code
    uint8_t user_data[64]


@cython.final
cdef class Encoder:
    cdef fixed_part fixed
    cdef df_tensor payload  # owned; the shape counts only for a tensor
    cdef bytes encoding
    cdef readonly size_t size
    cdef readonly size_t payload_offset

    cdef int measure_tensor(self, object value, uint64_t max_size) except -1
    cdef int measure_bytes(self, FlowMsg msg) except -1

    # Writes `size` bytes. Lets go of the GIL for a long payload.
    cdef void write(self, char* to) noexcept


# Decodes `size` bytes at `data`, within `block`. The message takes its own references to the block.
cdef FlowMsg decode_block(
    df_block* block, char* data, size_t size, bint readonly, bint allow_pickle, uint64_t max_size
)
