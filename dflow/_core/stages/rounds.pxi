# Goes round the lines that have work, and picks from each in turn the next value of a given kind.

from libc.stdint cimport uint64_t

from dflow._core.engine cimport Entries, Entry, Token
from dflow._core.system cimport list_append, list_remove


cdef enum:
    ANY_SIGNATURE = 2  # real ones are odd


cdef struct RoundLine:
    Line line
    Entry entry  # in Round.again
    Token* cursor  # the next of its tokens to consider


cdef struct Round:
    Line* fresh  # the next of the stage's turns that has not been looked at, or NULL
    Entries again  # those that have, and may have more
    Line* served  # the one that gave the last value
    uint64_t batch, signature  # what the values must have; with any signature, a batch up to that
    bint is_serial  # each line gives at most its first


cdef Token* next_in_round(Round* round) noexcept nogil:
    """The value may then be taken from its queue. NULL once there are no more."""
    cdef RoundLine* line
    cdef Token* token
    while round.fresh != NULL or round.again.count:
        if round.fresh != NULL:
            line, round.fresh = <RoundLine*>round.fresh, round.fresh.next
            line.cursor, line.entry.record = line.line.waiting, line
        else:
            line = <RoundLine*>round.again.first.record
            list_remove(&round.again, &line.entry)
        token = line.cursor
        while token != NULL and not is_wanted(round, token):
            token = NULL if round.is_serial else token.next
        if token != NULL:
            line.cursor, round.served = token.next, &line.line
            if not round.is_serial:
                list_append(&round.again, &line.entry)
            return token
    return NULL


cdef inline bint is_wanted(Round* round, Token* token) noexcept nogil:
    if token.phase != WAITING_VALUE:
        return False
    if round.signature == ANY_SIGNATURE:
        return token.batch <= round.batch
    return token.batch == round.batch and token.signature == round.signature
