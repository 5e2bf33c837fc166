# Collects all that one transaction produces on a port into one list.
#
# The graph's entrance announces each transaction here, so lists leave in the order of admission. A
# list is complete when the credits of its tokens add up to the whole. A node that makes several
# results of one gives each a pseudo-random 64-bit share of its input's credit, and the last the
# rest, so the sum cannot come out right early except by a chance of 2**-64.

cimport cython
from libc.stdint cimport int64_t, uint64_t

from dflow._core.engine cimport (
    ERROR, SKIPPED, VALUE, WHOLE_CREDIT, Stage, Token, Tokens, can_send, derive, discard,
    discard_all, is_doomed, made_room, new_payload, retire, send, strip,
)
from dflow._core.system cimport (
    Spares, free_spares, give_spare, list_append, list_clear, list_remove, take_spare,
)


cdef enum:
    ITEMS = 0
    ANNOUNCEMENTS = 1


cdef struct Tally:
    Tally* prev
    Tally* next
    Token* result  # becomes the list, or the greatest marker
    Tokens parts
    uint64_t credit


cdef struct Tallies:
    Tally* first
    Tally* last
    int64_t count


@cython.final
cdef class Gather(Stage):
    """Input 0 takes the items, and input 1 up to `depth` announcements."""

    cdef Tallies tallies  # in the order of admission
    cdef Spares spare_tallies
    cdef bint blocked

    def __init__(self, name, depth):
        super().__init__(name, 2, 1)
        self.depth = depth
        self.spare_tallies.size = sizeof(Tally)

    def __dealloc__(self):
        free_spares(&self.spare_tallies)

    cdef bint has_room(self, int port) noexcept nogil:
        return self.queued < self.depth if port == ANNOUNCEMENTS else not self.blocked

    cdef void accept(self, int port, Token* token) noexcept nogil:
        if port == ANNOUNCEMENTS:
            self.open(token)
            return
        if token.header.ret_code:
            strip(self.core, token)
            token.kind = ERROR
        self.mark(port, token)

    cdef void mark(self, int port, Token* token) noexcept nogil:
        cdef Tally* tally = self.find(token)
        cdef Token* result
        if tally == NULL:
            if token.credit == 0:  # it came of another transaction, through a join by arrival
                if token.kind > SKIPPED:
                    token.key = 0
                    send(self.core, self.outlets, token)
                else:
                    discard(self.core, token)
                return
            tally = self.open(derive(self.core, token))  # a flush has no announcement
            tally.result.kind = VALUE
            tally.result.key = token.transaction | <uint64_t>1 << 63
            tally.result.credit = WHOLE_CREDIT
        result = tally.result
        tally.credit += token.credit
        if token.kind == VALUE and result.kind == VALUE:
            retire(self.core, token)
            list_append(&tally.parts, token)
        else:
            if token.kind > SKIPPED and token.kind > result.kind:
                result.kind, result.origin = token.kind, token.origin
                result.header.ret_code = token.header.ret_code
                result.payload, token.payload = token.payload, result.payload
                discard_all(self.core, tally.parts.first)
                list_clear(&tally.parts)
            discard(self.core, token)
        if tally.credit == WHOLE_CREDIT:
            if result.kind != VALUE and not self.in_order:
                send(self.core, self.outlets, self.close(tally))
            self.advance()

    cdef void advance(self) noexcept nogil:
        cdef Tally* tally = self.tallies.first
        self.blocked = False
        while tally != NULL and tally.credit == WHOLE_CREDIT:
            if tally.result.kind == VALUE:
                if not can_send(self.outlets):
                    self.blocked = True
                    return
                tally.result.payload = new_payload(self.core, NULL)
                tally.result.payload.is_list = True
                tally.result.payload.parts = tally.parts.first
                self.calls += 1
            send(self.core, self.outlets, self.close(tally))
            tally = self.tallies.first
        made_room(self)

    cdef void purge(self) noexcept nogil:
        cdef Tally* tally = self.tallies.first
        cdef Tally* following
        while tally != NULL:
            following = tally.next
            if is_doomed(self.core, tally.result):
                discard_all(self.core, tally.parts.first)
                discard(self.core, self.close(tally))
            tally = following
        self.advance()

    cdef int blocked_port(self) noexcept nogil:
        return 0 if self.blocked else -1

    cdef Tally* open(self, Token* result) noexcept nogil:
        cdef Tally* tally = <Tally*>take_spare(&self.spare_tallies)
        tally.result, tally.credit = result, 0
        list_clear(&tally.parts)
        list_append(&self.tallies, tally)
        self.queued += 1
        self.max_queued = max(self.max_queued, self.queued)
        return tally

    cdef Tally* find(self, Token* token) noexcept nogil:
        """Values are mostly for the oldest and markers for the newest, so look from both ends."""
        cdef Tally* older = self.tallies.first
        cdef Tally* newer = self.tallies.last
        while older != NULL:
            if older.result.transaction == token.transaction:
                return older
            if newer.result.transaction == token.transaction:
                return newer
            older, newer = older.next, newer.prev
        return NULL

    cdef Token* close(self, Tally* tally) noexcept nogil:
        cdef Token* result = tally.result
        list_remove(&self.tallies, tally)
        give_spare(&self.spare_tallies, tally)
        self.queued -= 1
        made_room(self)
        return result
