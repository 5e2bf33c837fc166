# The inputs of a join that do not start its node, but are looked up for each set that does.
#
# Each kind is a pairing policy. This file has their interface, and `latest`.

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t, uint64_t

from dflow._core.engine cimport (
    CHOSE, POSITION_BITS, VALUE, WANTS, Event, Lane, Payload, Stage, Token, Tokens, discard,
    discard_all, is_cut_short, is_recorded, is_replayed, jot, last_event, made_room, new_payload,
    position_of, refund, release_payload, retire, scripted, touch,
)
from dflow._core.system cimport list_append, list_clear, list_remove


cdef enum:
    MOST_CHOSEN = 16  # values that wait in a replay for the sets that chose them


# What one stream has at one side input.
cdef struct Side:
    Payload* value  # the stream's own, of `latest` or `previous`; or NULL
    Tokens ahead  # what has come, and no set has reached yet
    int64_t reached  # the position of the last token that counts
    bint has_ended

    # For inputs that are paired by time.
    Timeline timeline
    Tokens behind  # values that are not later than the main input
    int64_t ahead_bytes, behind_bytes
    Moment listed  # of the last set that was given a list
    bint has_listed
    bint is_quiet  # the last to come had EOS

    # For `previous`: in the place of the set whose feedback must come before the next may go.
    Token* awaited  # owned, or NULL


# After it comes what follows a JoinLane, and then a Side for each side input.
cdef struct SidedLane:
    JoinLane join
    Tokens timed, ready  # in `timed`, a token's `phase` is its Timing
    int64_t timed_sets, ready_sets  # how many in each are not markers
    Timeline timeline
    Moment passed  # how far the main input is known to have come
    uint64_t epoch  # of the stream, when it was last purged
    int awaited  # 1 + the side input that the first in line waits for, or 0


cdef inline bint is_worth_keeping(Token* token) noexcept nogil:
    return token.kind == VALUE and token.payload != NULL and token.header.ret_code == 0


cdef class SideInput:
    """One side input of one join. Its cdef methods need the lock, as a stage's do."""

    cdef void* join
    cdef int port
    cdef size_t offset  # of its Side in a lane
    cdef bint is_timed  # it is paired before the others, and no full queue delays that
    cdef object default
    cdef Payload* fallback  # the default; NULL for none

    cdef inline Side* side_of(self, Lane* lane) noexcept nogil:
        return <Side*>(<char*>lane + self.offset)

    cdef Payload* keep(self, object value) noexcept:
        Py_INCREF(value)
        cdef Payload* payload = new_payload((<Stage>self.join).core, <PyObject*>value)
        payload.shared = True
        return payload

    cdef void attach(self) noexcept:
        self.fallback = self.keep(self.default)

    cdef void clear(self) noexcept nogil:
        release_payload((<Stage>self.join).core, self.fallback)

    cdef bint has_room(self, Lane* lane) noexcept nogil:
        return True

    cdef void take(self, Lane* lane, Token* token) noexcept nogil:
        """Take over a value or marker that has come to this input."""

    cdef bint is_ready(self, Lane* lane, Token* lead) noexcept nogil:
        """Whether the next set, or the marker in its place, may go. If not, `take` touches."""
        return True

    cdef bint give(self, Lane* lane, Token* lead, Token* token) noexcept nogil:
        """Put the set's value for this input into `token`. False if the set is to be skipped."""
        return False

    cdef void has_gone(self, Lane* lane, Token* lead) noexcept nogil:
        """The set or marker is about to leave."""

    cdef void purge(self, Lane* lane, bint is_interrupted) noexcept nogil:
        if is_cut_short(lane.stream):
            self.forget(lane)

    cdef void forget(self, Lane* lane) noexcept nogil:
        """Free all that it has of the stream."""
        cdef Side* side = self.side_of(lane)
        release_payload((<Stage>self.join).core, side.value)
        side.value = NULL
        discard_all((<Stage>self.join).core, side.ahead.first)
        list_clear(&side.ahead)

    cdef inline void adopt(self, Payload** place, Token* token) noexcept nogil:
        """Keep the token's value, if it has one, in place of the old; and discard the token."""
        if is_worth_keeping(token):
            place[0], token.payload = token.payload, place[0]
            if not place[0].shared:
                place[0].shared = True
            if place[0].charged != NULL:  # it waits for nothing
                refund((<Stage>self.join).core, place[0])
        discard((<Stage>self.join).core, token)

    cdef inline void lend(self, Token* token, Payload* payload) noexcept nogil:
        token.payload = self.fallback if payload == NULL else payload
        token.payload.refs += 1

    cdef inline Event event(self, int kind, int64_t subject, int64_t detail) noexcept nogil:
        return Event(kind, (<Stage>self.join).index, self.port, subject, detail)


@cython.final
cdef class LatestInput(SideInput):
    """The newest value so far. Each `graph.stream()` has its own, unless it is `shared`.

    A replay keeps only the values that the recorded run chose, and each set waits for its own.
    """

    cdef bint is_shared
    cdef Payload* common  # that of calls, maps and the feed; or NULL

    def __init__(self, default, bint shared):
        self.default, self.is_shared = default, shared

    cdef void clear(self) noexcept nogil:
        SideInput.clear(self)
        release_payload((<Stage>self.join).core, self.common)

    cdef inline Payload** newest(self, Lane* lane) noexcept nogil:
        if self.is_shared or not lane.stream.is_apart:
            return &self.common
        return &self.side_of(lane).value

    cdef bint has_room(self, Lane* lane) noexcept nogil:
        cdef Token* token = self.side_of(lane).ahead.first
        cdef int values = 0
        while token != NULL:
            values += token.kind == VALUE
            token = token.next
        return values < MOST_CHOSEN

    cdef void take(self, Lane* lane, Token* token) noexcept nogil:
        cdef int64_t position = position_of(token)
        if not is_replayed(lane.stream):
            if is_worth_keeping(token):
                self.side_of(lane).reached = position
            self.adopt(self.newest(lane), token)
        elif token.key and scripted(lane.stream, self.event(WANTS, position, 0)) != NULL:
            token.key = position
            lane.stream.journal.wanted += 1
            retire((<Stage>self.join).core, token)
            list_append(&self.side_of(lane).ahead, token)
            touch(lane)
        else:
            discard((<Stage>self.join).core, token)

    cdef bint is_ready(self, Lane* lane, Token* lead) noexcept nogil:
        if lead.kind != VALUE or not is_replayed(lane.stream):
            return True
        cdef const Event* choice = last_event(
            lane.stream.journal, self.event(CHOSE, position_of(lead), 0)
        )
        if choice == NULL:
            return True
        self.catch_up(lane, choice.detail)
        if <uint64_t>choice.detail >> POSITION_BITS < lead.caller.epoch:
            return True  # the interrupt may have cancelled it
        return self.side_of(lane).reached >= choice.detail

    cdef void catch_up(self, Lane* lane, int64_t chosen) noexcept nogil:
        cdef Side* side = self.side_of(lane)
        cdef Token* token = side.ahead.first
        cdef Token* following
        while token != NULL:
            following = token.next
            if <int64_t>token.key <= chosen:
                side.reached = max(side.reached, <int64_t>token.key)
                list_remove(&side.ahead, token)
                self.adopt(self.newest(lane), token)
                made_room(lane)
            token = following

    cdef bint give(self, Lane* lane, Token* lead, Token* token) noexcept nogil:
        cdef Side* side = self.side_of(lane)
        self.lend(token, self.newest(lane)[0])
        if is_recorded(lane.stream) and side.reached:
            jot(
                (<Stage>self.join).core, lane.stream,
                self.event(CHOSE, position_of(lead), side.reached),
            )
            side.reached = 0
        return True
