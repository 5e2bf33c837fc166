# Does what can be done under Core.lock, and lists the stages that have a job for a thread.

cdef void set_ready(Stage stage, int instance, Caller* caller) noexcept nogil
cdef void set_unready(Stage stage) noexcept nogil
cdef void watch_relay(Stage stage) noexcept nogil
cdef void end_outlet(Outlet* outlet, Stream* stream) noexcept nogil
cdef void pass_end(Lane* lane) noexcept nogil
cdef void settle_all(Core* core) noexcept nogil
cdef void fire_timers(Core* core) noexcept nogil


cdef inline void* first_offered(Core* core) noexcept nogil:
    """The stage whose job has waited longest for a thread. There must be one."""
    return core.agenda.offered.first.record


cdef inline void end_one_input(Lane* lane) noexcept nogil:
    lane.ends += 1
    lane.is_ending = lane.ends == (<Stage>lane.stage).awaited
    touch(lane)


cdef inline void advance_lane(Lane* lane) noexcept nogil:
    (<Stage>lane.stage).advance(lane)
    if lane.is_ending and not lane.has_ended and (<Stage>lane.stage).wind_up(lane):
        pass_end(lane)


cdef inline void settle(Core* core) noexcept nogil:
    """Move every token that can move without running user code."""
    expect_locked(core)
    if core.agenda.dirty.count | core.agenda.deserted.count:
        settle_all(core)
