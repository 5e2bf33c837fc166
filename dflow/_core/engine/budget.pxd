# Keeps the bytes of the arrays in a graph near its `max_bytes`. All of it needs Core.lock.
#
# Past the limit, a stream waits at the entrance while any of its work is moving or unread. That is
# not enough where a node makes large arrays of small inputs, so its queues also narrow to what
# keeps their nodes busy. Whatever waits, waits for work of its own stream, and so not for ever.

from libc.stdint cimport int64_t

from dflow._core.system cimport list_append, list_remove


cdef enum:
    TRIFLE = 16  # a stream that has less than this part of an equal share is not held back
    NEGLIGIBLE_BITS = 20  # a value of under a millionth of the limit is not charged

cdef void refund(Core* core, Payload* payload) noexcept nogil


cdef inline void charge(Core* core, Payload* payload, Stream* stream, int64_t bytes) noexcept nogil:
    if bytes > core.budget.limit >> NEGLIGIBLE_BITS and stream.is_metered:
        payload.charged, payload.bytes = stream, bytes
        core.budget.holders += stream.bytes == 0
        core.budget.bytes += bytes
        stream.bytes += bytes


cdef inline bint is_over_budget(Core* core, Stream* stream) noexcept nogil:
    if core.budget.bytes <= core.budget.limit or stream.is_exempt:
        return False
    if stream.reads_itself:
        return stream.bytes > core.budget.limit
    return stream.bytes > core.budget.limit // (TRIFLE * core.budget.holders)


cdef inline bint is_narrowed(Core* core, Stream* stream) noexcept nogil:
    return is_over_budget(core, stream) and core.budget.narrows and not is_replayed(stream)


cdef inline bint is_overfull(Core* core, Stream* stream, int64_t more) noexcept nogil:
    """Whether the stream would have too many unread results, given so many more."""
    more += stream.unread
    return more > stream.depth or (more > 1 and is_narrowed(core, stream))


cdef inline void wait_for_bytes(Core* core, Entry* entry, Lane* lane) noexcept nogil:
    """Have the lane touched when other streams have made room."""
    if entry.record == NULL:
        entry.record = lane
        list_append(&core.budget.waiting, entry)


cdef inline void stop_waiting_for_bytes(Core* core, Entry* entry) noexcept nogil:
    if entry.record != NULL:
        entry.record = NULL
        list_remove(&core.budget.waiting, entry)


cdef inline void offer_bytes(Core* core) noexcept nogil:
    """To one lane only, which calls this again when it has had its turn."""
    cdef Entry* entry = core.budget.waiting.first
    if entry != NULL and core.budget.bytes <= core.budget.limit:
        touch(<Lane*>entry.record)
        stop_waiting_for_bytes(core, entry)
