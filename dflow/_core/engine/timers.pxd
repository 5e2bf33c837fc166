# The graph's clock, and each stage's one timer. All of it needs Core.lock.

from libc.stdint cimport int64_t

from dflow._core.system cimport df_now_ns

cdef void set_timer(Stage stage, int64_t when) noexcept nogil
cdef void fire_timers(Core* core) noexcept nogil


cdef inline int64_t clock(Core* core) noexcept nogil:
    """The time that stages' timers read."""
    return core.timers.manual_clock if core.timers.manual_clock >= 0 else df_now_ns()
