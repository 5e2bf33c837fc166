# Keeps the timers that are set in a heap, with the earliest on top.

from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from dflow._core.system cimport NEVER, zeroed


cdef void move_timer(Timer* timer, int64_t when) noexcept nogil:
    """NEVER takes it out of the heap."""
    cdef Timers* timers = &(<Stage>timer.lane.stage).core.timers
    cdef int64_t place = timer.place
    expect_locked((<Stage>timer.lane.stage).core)
    if when == timer.wake_at:
        return
    timer.wake_at = when
    if when == NEVER:
        timer.place = 0
        timers.count -= 1
        if place <= timers.count:
            sift(timers, timers.heap[timers.count + 1], place)
    else:
        sift(timers, timer, place or add_place(timers))
    timers.earliest = timers.heap[1].wake_at if timers.count else NEVER


cdef int64_t add_place(Timers* timers) noexcept nogil:
    cdef Timer** old = timers.heap
    timers.count += 1
    if timers.count >= timers.capacity:
        timers.capacity = 2 * timers.count + 8
        timers.heap = <Timer**>zeroed(timers.capacity * sizeof(Timer*))
        if old != NULL:
            memcpy(timers.heap, old, timers.count * sizeof(Timer*))
            free(old)
    return timers.count


cdef void sift(Timers* timers, Timer* timer, int64_t place) noexcept nogil:
    """Put the timer where it belongs, given that `place` is vacant."""
    cdef Timer** heap = timers.heap
    cdef int64_t other
    while True:
        other = 2 * place
        if other < timers.count and heap[other + 1].wake_at < heap[other].wake_at:
            other += 1
        if place > 1 and timer.wake_at < heap[place // 2].wake_at:
            other = place // 2
        elif other > timers.count or timer.wake_at <= heap[other].wake_at:
            break
        heap[place] = heap[other]
        heap[place].place = place
        place = other
    heap[place] = timer
    timer.place = place
