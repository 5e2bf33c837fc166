# The graph's clock, and its timers. All of it needs Core.lock.

from libc.stdint cimport int64_t

from dflow._core.system cimport df_now_ns

cdef void move_timer(Timer* timer, int64_t when) noexcept nogil


cdef inline void set_timer(Lane* lane, int64_t when) noexcept nogil:
    """Have `expire` called at `when`, or NEVER, in place of any earlier request."""
    move_timer(&lane.timer, when)


cdef inline bint has_timer(Lane* lane) noexcept nogil:
    return lane.timer.place != 0


cdef inline int64_t clock(Core* core) noexcept nogil:
    """The time that lanes' timers read."""
    return core.timers.manual_clock if core.timers.manual_clock >= 0 else df_now_ns()
