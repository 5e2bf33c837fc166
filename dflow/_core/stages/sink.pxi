# Hands what reaches the graph's outputs to its caller's reader. It always has room.

cimport cython

from dflow._core.engine cimport (
    DROPPED, ERROR, SAW_DROP, SAW_ERROR, SAW_VALUE, Caller, Lane, Reader, Stage, Token, touch,
)


@cython.final
cdef class Sink(Stage):
    """Input i is the graph's output i."""

    def __init__(self, outputs):
        super().__init__("", outputs, 0)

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
        if lane.stream.own != NULL:
            (<Reader>lane.stream.own.reader).advance(self.core, lane)

    cdef void purge(self, Lane* lane, Caller* caller) noexcept nogil:
        touch(lane)
