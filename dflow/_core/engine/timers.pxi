# Keeps the lanes whose timers are set in a heap, with the earliest on top.

from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from dflow._core.system cimport NEVER, zeroed


cdef void set_timer(Lane* lane, int64_t when) noexcept nogil:
    """Have `expire` called at `when`, or NEVER, in place of any earlier request."""
    cdef Timers* timers = &(<Stage>lane.stage).core.timers
    cdef int64_t place = lane.timer
    expect_locked((<Stage>lane.stage).core)
    if when == lane.wake_at:
        return
    lane.wake_at = when
    if when == NEVER:
        lane.timer = 0
        timers.count -= 1
        if place <= timers.count:
            sift(timers, timers.heap[timers.count + 1], place)
    else:
        sift(timers, lane, place or add_place(timers))
    timers.earliest = timers.heap[1].wake_at if timers.count else NEVER


cdef int64_t add_place(Timers* timers) noexcept nogil:
    cdef Lane** old = timers.heap
    timers.count += 1
    if timers.count >= timers.capacity:
        timers.capacity = 2 * timers.count + 8
        timers.heap = <Lane**>zeroed(timers.capacity * sizeof(Lane*))
        if old != NULL:
            memcpy(timers.heap, old, timers.count * sizeof(Lane*))
            free(old)
    return timers.count


cdef void sift(Timers* timers, Lane* lane, int64_t place) noexcept nogil:
    """Put the lane where it belongs, given that `place` is vacant."""
    cdef Lane** heap = timers.heap
    cdef int64_t other
    while True:
        other = 2 * place
        if other < timers.count and heap[other + 1].wake_at < heap[other].wake_at:
            other += 1
        if place > 1 and lane.wake_at < heap[place // 2].wake_at:
            other = place // 2
        elif other > timers.count or lane.wake_at <= heap[other].wake_at:
            break
        heap[place] = heap[other]
        heap[place].timer = place
        place = other
    heap[place] = lane
    lane.timer = place
