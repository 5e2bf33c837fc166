# Sets and fires the stages' timers.

from libc.stdint cimport int64_t

from dflow._core.system cimport NEVER


cdef void set_timer(Stage stage, int64_t when) noexcept nogil:
    """Have `expire` called at `when` by the graph's clock, in place of any earlier request."""
    expect_locked(stage.core)
    stage.wake_at = when
    if when < stage.core.timers.earliest:
        stage.core.timers.earliest = when


cdef void fire_timers(Core* core) noexcept nogil:
    """Timers.earliest may be earlier than any stage still needs; this puts it right."""
    cdef int64_t now = clock(core)
    cdef void* stage
    cdef int i
    if now < core.timers.earliest:
        return
    core.timers.earliest = NEVER
    for i in range(core.graph.stage_count):
        stage = core.graph.stages[i]
        if (<Stage>stage).wake_at <= now:
            (<Stage>stage).wake_at = NEVER
            (<Stage>stage).expire(now)
        core.timers.earliest = min(core.timers.earliest, (<Stage>stage).wake_at)
    settle(core)
