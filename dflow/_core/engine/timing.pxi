# Changes a stage's balance, and the judgement that follows from it.

from libc.stdint cimport int64_t

from dflow._core.system cimport df_measure_tick_ns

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
