# The side input that closes a loop: `previous`.
#
# The port that is fed back has one token for each of the join's, in the same position. So each set,
# and each marker in the place of one, waits for the token that came of the one before it.

cimport cython

from dflow._core.engine cimport (
    Lane, Stage, Token, derive, discard, discard_doomed, is_cut_short, is_doomed, set_aside, touch,
)
from dflow._core.system cimport list_append, list_remove


@cython.final
cdef class PreviousInput(SideInput):
    """Each stream starts with a copy of `initial`."""

    def __init__(self, initial):
        self.default = initial

    cdef void attach(self) noexcept:
        SideInput.attach(self)
        self.fallback.is_template = True

    cdef void take(self, Lane* lane, Token* token) noexcept nogil:
        cdef Side* side = self.side_of(lane)
        if side.awaited != NULL and have_one_place(token, side.awaited):
            self.adopt(&side.value, token)
            self.stop_waiting(lane)
        elif token.key:  # the port does not lie behind the join, and has been quicker
            set_aside((<Stage>self.join).core, token)
            list_append(&side.ahead, token)
        else:
            discard((<Stage>self.join).core, token)

    cdef inline void stop_waiting(self, Lane* lane) noexcept nogil:
        cdef Side* side = self.side_of(lane)
        discard((<Stage>self.join).core, side.awaited)
        side.awaited = NULL
        if (<SidedLane*>lane).ready.count:
            touch(lane)

    cdef bint is_ready(self, Lane* lane, Token* lead) noexcept nogil:
        return self.side_of(lane).awaited == NULL

    cdef bint give(self, Lane* lane, Token* lead, Token* token) noexcept nogil:
        self.lend(token, self.side_of(lane).value)
        return True

    cdef void has_gone(self, Lane* lane, Token* lead) noexcept nogil:
        cdef Side* side = self.side_of(lane)
        cdef Token* early = side.ahead.first
        if not lead.key:
            return
        while early != NULL and not have_one_place(early, lead):
            early = early.next
        if early != NULL:
            list_remove(&side.ahead, early)
            self.adopt(&side.value, early)
        else:
            side.awaited = derive((<Stage>self.join).core, lead)
            set_aside((<Stage>self.join).core, side.awaited)

    cdef void purge(self, Lane* lane, bint is_interrupted) noexcept nogil:
        cdef Side* side = self.side_of(lane)
        discard_doomed((<Stage>self.join).core, &side.ahead)
        if side.awaited != NULL and is_doomed(side.awaited):
            self.stop_waiting(lane)
        if is_cut_short(lane.stream):
            self.forget(lane)


cdef inline bint have_one_place(Token* token, Token* other) noexcept nogil:
    return token.caller == other.caller and token.key == other.key
