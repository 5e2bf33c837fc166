# Who holds the GIL, and who waits for it.

from libc.stdint cimport int64_t, uint32_t, uint64_t

from dflow._core.system cimport df_now_ns


# A long call that the sampler looks at. Lives on its thread's stack.
cdef struct Watch:
    Watch* prev
    Watch* next
    void* thread_state  # NULL if the call needs no GIL
    uint32_t stage
    unsigned long fork_depth
    uint64_t samples, holding, excluded


cdef void watch(Watch* call, uint32_t stage, bint is_native) noexcept nogil
cdef void unwatch(Watch* call) noexcept nogil
cdef void note_gil_wait(int64_t since) noexcept nogil


cdef inline int64_t asking_for_gil() noexcept nogil:
    """The last thing in a `with nogil` block. Give the result to `got_gil` after it."""
    return df_now_ns() if is_tracing() else 0


cdef inline void got_gil(int64_t since) noexcept nogil:
    if since:
        note_gil_wait(since)
