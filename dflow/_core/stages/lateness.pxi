# Removes the messages that it is too late for, as a node is about to take them.
#
# Under overload the oldest call is always the nearest to its deadline, so a node that took calls in
# order would work on nothing but those that then time out.

from libc.stdint cimport int64_t

from dflow._core.engine cimport Caller, Token, clock, shed_caller, time_to_finish
from dflow._core.system cimport df_now_ns


cdef enum:
    DELIVERY_NS = 1000000  # for a result to reach the thread or loop that waits for it
    SPREAD = 8  # a call may take this part longer than expected


cdef bint sift_lines(NodeStage stage, int64_t rows) noexcept nogil:
    """A job would take up to so many `rows`."""
    cdef Line* line = stage.turns.first if stage.mixes else stage.next_line
    cdef Line* following
    cdef bint has_dropped = False
    while line != NULL:
        following = line.next if stage.mixes else NULL
        if stage.max_age and drop_old(stage, line):
            has_dropped = True
        elif line.waiting != NULL and is_hopeless(stage, line, rows):
            stage.shed += 1
            shed_caller(stage.core, line.waiting.caller)
            return True
        line = following
    return has_dropped


cdef bint drop_old(NodeStage stage, Line* line) noexcept nogil:
    cdef int64_t earliest = clock(stage.core) - stage.max_age, queued = line.queued
    cdef Token* token = line.waiting
    cdef Token* following
    while token != NULL:
        following = token.next
        if token.phase == WAITING_VALUE:
            if token.entered < earliest:
                stage.drop_waiting(line, token)
            elif not stage.mixes:
                break
        token = following
    if line.queued < queued:
        stage.trace_depth()
        stage.update(line)
    return line.queued < queued


cdef bint is_hopeless(NodeStage stage, Line* line, int64_t rows) noexcept nogil:
    """Whether the line's next call cannot finish in time, and would keep another waiting."""
    cdef Caller* caller = line.waiting.caller
    if not caller.deadline or stage.aside or caller.cancelled:
        return False
    cdef int64_t places = rows * max(1, stage.crew.alive - stage.running)
    if stage.queued <= places and not line.lane.was_full:
        return False
    cdef int64_t needed = time_to_finish(stage)
    cdef int64_t ready_at = df_now_ns() + needed + needed // SPREAD + DELIVERY_NS
    if needed == 0 or can_wait_until(caller, ready_at):
        return False
    if stage.turns.count > 1:  # only calls have deadlines
        return True
    if line.lane.was_full and can_wait_until(line.lane.stream.callers.last, ready_at):
        return True
    cdef Token* other = line.tokens.last
    while other != line.waiting:
        if other.phase == WAITING_VALUE and can_wait_until(other.caller, ready_at):
            return True
        other = other.prev
    return False


cdef inline bint can_wait_until(Caller* caller, int64_t moment) noexcept nogil:
    return not caller.cancelled and (caller.deadline == 0 or caller.deadline >= moment)
