# What the stages with bounded queues share: counting values in and out, and dropping them.

from libc.stdint cimport int64_t

from dflow._core.data cimport DF_FLAG_EOS, DF_FLAG_SEG
from dflow._core.engine cimport DROPPED, Stage, Token, note, note_queued, strip
from dflow._core.tracing cimport DROPPED_ONE, QUEUED, is_tracing


cdef enum OnFull:
    BLOCK
    DROP_OLDEST
    DROP_NEWEST


cdef inline bint is_boundary(Token* token) noexcept nogil:
    return token.header.flow_flags & (DF_FLAG_EOS | DF_FLAG_SEG) and not token.is_echo


cdef class QueueStage(Stage):
    """A stage whose inputs wait in queues of `depth` values. Markers there take no room."""

    cdef OnFull on_full

    def __init__(self, name, inputs, outputs, depth, on_full):
        super().__init__(name, inputs, outputs)
        self.depth = depth
        self.on_full = {"block": BLOCK, "drop_oldest": DROP_OLDEST, "drop_newest": DROP_NEWEST}[
            on_full
        ]
        self.eager = self.on_full != BLOCK

    cdef inline Token* count_in(self, Token* token, Token* oldest, int64_t values) noexcept nogil:
        """Count a value into a queue that now has `values`. Gives the one to drop, or NULL."""
        cdef bint is_over = values > self.depth and self.on_full != BLOCK
        self.queued += 1
        self.max_queued = max(self.max_queued, values - is_over)
        if is_tracing():
            self.queued -= is_over
            note_queued(self, token)
            self.queued += is_over
        if not is_over:
            return NULL
        return oldest if self.on_full == DROP_OLDEST else token

    cdef void drop(self, Token* victim) noexcept nogil:
        """Make a marker of a value that has been taken out of its queue."""
        self.dropped += 1
        if is_tracing():
            note(self, DROPPED_ONE, victim, 1)
        strip(self.core, victim)
        victim.kind = DROPPED
        victim.origin = self.index

    cdef void trace_depth(self) noexcept nogil:
        """Values have left without a call, which would have traced the new depth."""
        if is_tracing():
            note(self, QUEUED, NULL, self.queued)
