# A message whose runner has asked for another attempt.
#
# It keeps its place in its line, and so the order of results, but no instance. When its timer comes
# it is a waiting value again.

from libc.stdint cimport int64_t
from libc.stdlib cimport free

from dflow._core.engine cimport (
    Core, Stage, Timer, Token, are_kin, clock, counts_of, is_doomed, move_timer, next_serial, touch,
)
from dflow._core.system cimport NEVER, zeroed


cdef void admit_for_retries(Core* core, Token* token) noexcept nogil:
    token.attempts = token.pause = 0
    token.order = next_serial(core)
    while token != NULL and core.graph.by_value:  # each attempt then gets a snapshot of its own
        if token.payload != NULL and not token.payload.shared:
            token.payload.shared = True
        token = token.partner


cdef inline bint is_put_off(Stage stage, Token* token) noexcept nogil:
    """Whether its job, which has ended, leaves it for `delay` and has no results for it."""
    return stage.retries and token.pause and not is_doomed(token)


cdef void delay(Stage stage, Line* line, Token* token) noexcept nogil:
    token.phase = DELAYED
    token.attempts += 1
    token.timer = <Timer*>zeroed(sizeof(Timer))
    token.timer[0] = Timer(&line.lane, token, NEVER, 0)
    move_timer(token.timer, clock(stage.core) + token.pause)
    token.pause = 0
    line.jobs -= 1
    count_delayed(stage, line, 1)
    stage.retried += 1
    counts_of(stage, line.lane.stream).retried += 1


cdef void end_delay(Stage stage, Line* line, Token* token) noexcept nogil:
    move_timer(token.timer, NEVER)
    free(token.timer)
    count_delayed(stage, line, -1)


cdef inline void count_delayed(Stage stage, Line* line, int change) noexcept nogil:
    line.delayed += change
    stage.delayed += change
    stage.core.agenda.delayed += change


cdef void requeue(Stage stage, Line* line, Token* token) noexcept nogil:
    end_delay(stage, line, token)
    token.phase = WAITING_VALUE
    line.queued += 1
    stage.queued += 1
    if line.waiting == NULL or token.order < line.waiting.order:
        line.waiting = token
    touch(&line.lane)


cdef bint waits_for_retry(NodeStage stage, Line* line) noexcept nogil:
    """Whether the line's next value must not overtake those that are delayed.

    A later generator could pause behind them, and keep the instance that they need.
    """
    cdef Token* token = line.tokens.first
    if stage.is_serial or (stage.keeps_state and not line.lane.stream.is_shared):
        return True
    if line.delayed >= stage.ahead and not line.waiting.attempts:
        return True
    while stage.pauses and token != line.waiting:
        if token.phase == DELAYED and (
            stage.bars_the_way(line, token)
            or token.caller == line.waiting.caller
            or are_kin(stage, token.caller, line.waiting.caller)
        ):
            return True
        token = token.next
    return False
