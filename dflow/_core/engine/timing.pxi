# Changes a stage's balance and the judgement that follows from it; and foretells its long jobs.

from libc.stdint cimport int64_t

from dflow._core.system cimport df_measure_tick_ns, poke

cdef double tick_ns = 0


cdef double nanoseconds_per_tick() noexcept:
    global tick_ns
    if tick_ns == 0:
        tick_ns = df_measure_tick_ns()
    return tick_ns


cdef void judge_anew(Stage stage, int64_t elapsed) noexcept nogil:
    cdef bint is_first = stage.calls <= stage.crew.size and not stage.pauses
    cdef bint was_slow = stage.is_slow
    if elapsed < QUICK_NS:
        stage.quick_runs += 1
        stage.balance_ns += SAVING_NS
        if stage.quick_runs > FIRST_RUNS:
            stage.balance_ns += QUICK_WEIGHT * elapsed
    elif is_first:  # it may have had something to load
        stage.balance_ns = FIRST_BALANCE_NS
    else:
        stage.balance_ns = max(stage.balance_ns - elapsed, <int64_t>LEAST_BALANCE_NS)
    stage.is_short = stage.balance_ns >= 0
    stage.is_slow = not stage.is_short and (was_slow or elapsed >= QUICK_NS)
    stage.core.agenda.slow += stage.is_slow - was_slow


cdef void remember_time(Stage stage, int64_t elapsed) noexcept nogil:
    """A mean would not do, since one call that hung would spoil it for a long time."""
    cdef int64_t count = min(stage.long_runs + 1, <int64_t>RECENT_RUNS), expected = 0, shorter
    cdef int i, other
    stage.recent_ns[stage.long_runs % RECENT_RUNS] = elapsed
    for i in range(count):
        shorter = 0
        for other in range(count):
            shorter += stage.recent_ns[other] < stage.recent_ns[i]
        if shorter <= 3 * (count - 1) // 4:
            expected = max(expected, stage.recent_ns[i])
    poke(&stage.expected_ns, expected)  # a probe may be looking
    poke(&stage.long_runs, stage.long_runs + 1)


cdef int64_t time_to_finish(Stage stage, Stream* stream, int64_t messages) noexcept nogil:
    """How long so many `messages` of one call, if it began them now, would take to the outputs.

    A later stage has more or fewer of them, in the proportion that it has had so far.
    """
    cdef double seen = max(stage.messages, 1), arrived
    cdef void* later
    cdef int i
    for i in range(stage.core.graph.stage_count - 1, stage.index, -1):
        later = stage.core.graph.stages[i]
        arrived = (<Stage>later).messages + (<Stage>later).queued
        work_out_onward(<Stage>later, stream, arrived / seen, True)
    work_out_onward(stage, stream, messages, False)
    return <int64_t>stage.onward_ns


cdef void work_out_onward(Stage stage, Stream* stream, double messages, bint waits) noexcept nogil:
    cdef Lane* lane = place_of_lane(stage, stream)[0]
    cdef Outlet* outlet
    cdef int port, i
    stage.onward_ns = 0
    for port in range(stage.outputs):
        outlet = &stage.outlets[port]
        for i in range(outlet.count):
            stage.onward_ns = max(stage.onward_ns, (<Stage>outlet.edges[i].stage).onward_ns)
    if lane != NULL and not stage.aside:
        stage.onward_ns += stage.time_for(lane, messages, waits)
