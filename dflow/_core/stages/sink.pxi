# Hands what reaches the graph's outputs to its caller's reader.

cimport cython
from libc.stdint cimport int64_t

from dflow._core.engine cimport (
    DROPPED, ERROR, SAW_DROP, SAW_ERROR, SAW_VALUE, Caller, Lane, Reader, Stage, Stream, Token,
    end_sides, is_overfull, is_readable, made_room, tell_listener, touch, wait_for_reader,
)


@cython.final
cdef class Sink(Stage):
    """Input i is the graph's output i."""

    def __init__(self, outputs):
        super().__init__("", outputs, 0)

    cdef bint has_room(self, Lane* lane, int port) noexcept nogil:
        """It always has while there is nothing to read, or the reader could wait for ever."""
        cdef Stream* stream = lane.stream
        if stream.drops or not (is_overfull(self.core, stream, 1) and is_readable(stream)):
            return True
        wait_for_reader(lane)
        return False

    cdef void accept(self, Lane* lane, int port, Token* token) noexcept nogil:
        token.item.outcome |= SAW_ERROR if token.header.ret_code else SAW_VALUE
        token.port = port
        (<Reader>token.caller.reader).deliver(self.core, lane, token)

    cdef void mark(self, Lane* lane, int port, Token* token) noexcept nogil:
        if token.kind == ERROR:
            token.item.outcome |= SAW_ERROR
        elif token.kind == DROPPED:
            token.item.outcome |= SAW_DROP
        token.port = port
        (<Reader>token.caller.reader).deliver(self.core, lane, token)

    cdef void advance(self, Lane* lane) noexcept nogil:
        made_room(lane)
        if lane.stream.own != NULL:
            (<Reader>lane.stream.own.reader).advance(self.core, lane)

    cdef bint wind_up(self, Lane* lane) noexcept nogil:
        end_sides(self.core, lane.stream)
        return True

    cdef void expire(self, Lane* lane, int64_t now) noexcept nogil:
        """A reader that cannot sleep in slices has asked to look again."""
        if lane.stream.own != NULL and lane.stream.own.listener != NULL:
            tell_listener(self.core, lane.stream.own)

    cdef void purge(self, Lane* lane, Caller* caller) noexcept nogil:
        touch(lane)
