# What the stages with bounded queues share: counting values in and out, and dropping them.

from libc.stdint cimport int64_t

from dflow._core.data cimport DF_FLAG_EOS, DF_FLAG_SEG
from dflow._core.engine cimport (
    DROPPED, SHED, Event, Stage, Stream, Token, count_depth, count_dropped, is_narrowed,
    is_replayed, jot, note, note_queued, position_of, scripted, strip,
)
from dflow._core.tracing cimport DROPPED_ONE, QUEUED, is_tracing


cdef enum OnFull:
    BLOCK
    DROP_OLDEST
    DROP_NEWEST


cdef inline bint is_boundary(Token* token) noexcept nogil:
    return token.header.flow_flags & (DF_FLAG_EOS | DF_FLAG_SEG) and not token.is_echo


cdef class QueueStage(Stage):
    """A stage whose inputs wait in queues of `depth` values. Markers there take no room.

    In a replay it drops what the recorded run did, as that arrives, and otherwise blocks.
    """

    cdef OnFull on_full
    cdef int64_t narrow_depth  # past the budget: the values that keep its instances busy

    def __init__(self, name, inputs, outputs, depth, on_full):
        super().__init__(name, inputs, outputs)
        self.depth = self.narrow_depth = depth
        self.on_full = {"block": BLOCK, "drop_oldest": DROP_OLDEST, "drop_newest": DROP_NEWEST}[
            on_full
        ]
        self.eager = self.on_full != BLOCK

    cdef inline bint is_full(self, Stream* stream, int64_t values) noexcept nogil:
        if values >= self.depth:
            return True
        if self.on_full != BLOCK and not stream.is_apart:  # a map loses only what its depths say
            return False
        return is_narrowed(self.core, stream) and values >= self.narrow_depth

    cdef inline bint takes_more(self, Stream* stream, int64_t values) noexcept nogil:
        if self.on_full == BLOCK:
            return not self.is_full(stream, values)
        return values <= self.depth or not is_replayed(stream)  # the next may be one to drop

    cdef inline Token* count_in(self, Token* token, Token* oldest, int64_t values) noexcept nogil:
        """Count a value into a queue that now has `values`. Gives the one to drop, or NULL."""
        cdef Stream* stream = token.caller.stream
        cdef bint is_over = self.on_full != BLOCK and self.is_full(stream, values - 1)
        if is_replayed(stream):
            is_over = scripted(stream, Event(SHED, self.index, 0, position_of(token), 0)) != NULL
            oldest = token
        self.queued += 1
        count_depth(self, stream, values - is_over)
        if is_tracing():
            self.queued -= is_over
            note_queued(self, token)
            self.queued += is_over
        if not is_over:
            return NULL
        return oldest if self.on_full == DROP_OLDEST else token

    cdef void drop(self, Token* victim) noexcept nogil:
        """Make a marker of a value that has been taken out of its queue."""
        count_dropped(self, victim.caller.stream)
        jot(self.core, victim.caller.stream, Event(SHED, self.index, 0, position_of(victim), 0))
        if is_tracing():
            note(self, DROPPED_ONE, victim, 1)
        strip(self.core, victim)
        victim.kind = DROPPED
        victim.origin = self.index

    cdef void trace_depth(self) noexcept nogil:
        """Values have left without a call, which would have traced the new depth."""
        if is_tracing():
            note(self, QUEUED, NULL, self.queued)
