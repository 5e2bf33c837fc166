# The graph's clock, and each lane's one timer. All of it needs Core.lock.

from libc.stdint cimport int64_t

from dflow._core.system cimport df_now_ns

cdef void set_timer(Lane* lane, int64_t when) noexcept nogil


cdef inline int64_t clock(Core* core) noexcept nogil:
    """The time that lanes' timers read."""
    return core.timers.manual_clock if core.timers.manual_clock >= 0 else df_now_ns()
