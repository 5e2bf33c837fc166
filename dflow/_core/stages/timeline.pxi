# Follows the time of the messages on one input of a join.
#
# Time may start again where a segment ends, so a moment is a time and the number of such restarts
# before it. Restarts are counted, and not segments: one input may be cut into many segments, as
# speech is into utterances, while its clock and the other inputs' go on.

from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from dflow._core.data cimport DF_FLAG_EOS, DF_FLAG_SEG
from dflow._core.engine cimport VALUE, Token


cdef struct Moment:
    uint64_t restarts, time


cdef struct Timeline:
    uint64_t restarts
    uint64_t floor  # the time of the last value, before which no other may lie
    uint64_t highest  # of the values, and of the markers that stand for one
    bint may_restart


# What a token says of the time.
cdef enum Timing:
    TIMELESS
    PASSED  # it has no value, but its input has come so far
    IN_TIME
    TOO_EARLY  # a value that goes back in time


cdef inline Moment moment_of(Token* token) noexcept nogil:
    """Once `follow_time` has seen it."""
    return Moment(token.order, token.header.start_time)


cdef inline bint is_later(Moment moment, Moment other) noexcept nogil:
    if moment.restarts != other.restarts:
        return moment.restarts > other.restarts
    return moment.time > other.time


cdef inline bint has_no_value(Token* token) noexcept nogil:
    return token.payload == NULL or token.payload.object == <PyObject*>None


cdef inline Timing follow_time(Timeline* timeline, Token* token, bint lags) noexcept nogil:
    """With `lags`, values may yet come that are earlier than a marker which has no position.

    A marker never gets a value dropped, since a node may give its results other times than its
    inputs had.
    """
    cdef uint64_t time = token.header.start_time
    cdef bint is_flagged = token.header.flow_flags & (DF_FLAG_EOS | DF_FLAG_SEG)
    timeline.may_restart |= is_flagged
    token.order = timeline.restarts
    if token.kind == VALUE and is_flagged and has_no_value(token):
        return TIMELESS
    if not token.key:
        return TIMELESS if lags else PASSED
    if time < timeline.highest and timeline.may_restart:
        timeline.restarts += 1
        timeline.floor = timeline.highest = 0
        token.order = timeline.restarts
    timeline.may_restart = is_flagged
    timeline.highest = max(timeline.highest, time)
    if token.kind != VALUE or token.header.ret_code:
        return PASSED
    if time < timeline.floor:
        return TOO_EARLY
    timeline.floor = time
    return IN_TIME
