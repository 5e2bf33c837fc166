# Records events for the profiler. All of this works without the GIL and under Core.lock.

from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t


cdef extern from "df_trace.h" nogil:
    ctypedef struct df_trace_event:
        int64_t start
        int64_t end
        uint64_t key
        int64_t value
        uint32_t subject
        uint16_t kind
        uint16_t instance

    ctypedef struct df_trace_ring:
        df_trace_ring* next
        df_trace_event* events
        uint64_t capacity, read, lost, thread
        int64_t place

    ctypedef struct df_tracer:
        pass

    bint df_trace_is_on(df_tracer* tracer)
    int64_t df_trace_began(df_tracer* tracer)
    df_trace_ring* df_trace_mine(df_tracer* tracer)
    void df_trace_put(df_trace_ring* ring, df_trace_event event)


# An event's kind. dflow/profiler/events.py has the same numbers.
cdef enum EventKind:
    # `subject` is a stage, and `key` the message's transaction id. For WAITED and QUEUED it is the
    # graph's own number for the transaction, which never repeats.
    CALLED  # value: how many messages it took; 0 for a resumed generator and for timers
    WAITED  # a message's time in the queue. value: the depth that it left
    QUEUED  # value: the queue's depth
    DROPPED_ONE
    FAILED  # value: how many messages
    COPIED  # value: bytes
    WORKED  # a long call, less its wait for a CPU. value: CPU time; key: 3 counts of GIL samples
    # `subject` is a label, `key` a range's id, and `value` the place.
    RANGE_BEGAN
    RANGE_ENDED
    MARKED
    # Of the thread.
    AWAITED_GIL
    # `subject` is a label. key: modelled nanoseconds; value: bytes
    DEVICE_RAN


cdef df_tracer tracer


cdef inline bint is_tracing() noexcept nogil:
    return df_trace_is_on(&tracer)


cdef inline void record(
    df_trace_ring* ring, EventKind kind, uint32_t subject, int instance, int64_t start, int64_t end,
    uint64_t key, int64_t value,
) noexcept nogil:
    df_trace_put(ring, df_trace_event(start, end, key, value, subject, kind, instance))
