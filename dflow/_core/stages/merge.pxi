# One output port that several functions of a node write to.

cimport cython

from dflow._core.engine cimport Lane, Stage, Token, can_send, made_room, number, send


@cython.final
cdef class Merge(Stage):
    """Passes on what comes to any of its inputs, in the order of arrival."""

    def __init__(self, name, inputs):
        super().__init__(name, inputs, 1)

    cdef bint has_room(self, Lane* lane, int port) noexcept nogil:
        return can_send(self.outlets, lane.stream)

    cdef void accept(self, Lane* lane, int port, Token* token) noexcept nogil:
        if token.key:
            number(self.outlets, token)
        send(self.core, self.outlets, token)

    cdef void mark(self, Lane* lane, int port, Token* token) noexcept nogil:
        self.accept(lane, port, token)

    cdef void advance(self, Lane* lane) noexcept nogil:
        made_room(lane)
