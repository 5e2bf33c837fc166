"""Receives what reaches the graph's outputs. It always has room.

The results of calls and maps stay on their items, whose tree gives their order. Fed results go
into one lane for each output. An error may have overtaken earlier values on its way, so it is
parked on its item until those have arrived.
"""

cimport cython
from libc.stdlib cimport free

from dflow._core.ledger cimport (
    discard, discard_all, first_in_order, next_in_order, remove_item, retire, stream_moved,
    strip, was_caught,
)
from dflow._core.stage cimport touch, wait_for_reader
from dflow._core.state cimport (
    DROPPED, END, ERROR, FETCH, ON_RESULT, SAW_DROP, SAW_ERROR, SAW_VALUE, append, output_bit, pop,
    pop_after, wake_callers, zeroed,
)

__all__ = ["Sink"]


@cython.final
cdef class Sink(Stage):
    """Input i is the graph's output i. Its lane keeps the newest `keeps[i]`; 0 keeps all."""

    def __init__(self, list keeps not None):
        super().__init__("", len(keeps), 0)
        self.lanes = <Tokens*>zeroed(self.inputs * sizeof(Tokens))
        self.keeps = <int64_t*>zeroed(self.inputs * sizeof(int64_t))
        for output in range(self.inputs):
            self.keeps[output] = keeps[output]

    def __dealloc__(self):
        free(self.keeps)
        free(self.lanes)

    cdef void accept(self, int port, Token* token) noexcept nogil:
        cdef Item* item = token.item
        item.outcome |= SAW_ERROR if token.header.ret_code else SAW_VALUE
        token.port = port
        if token.stream.reader != FETCH:
            keep(self, token)
            return
        item.reported |= output_bit(port)
        if self.parked:
            self.release_errors(port, item)
            touch(self)
        retire(self.core, token)
        self.queue_for_fetch(token)

    cdef void mark(self, int port, Token* token) noexcept nogil:
        cdef Stream* stream = token.stream
        token.port = port
        if token.kind == ERROR:
            token.item.outcome |= SAW_ERROR
        elif token.kind == DROPPED:
            token.item.outcome |= SAW_DROP
        if stream.reader == FETCH:
            token.item.reported |= output_bit(port)
            self.parked += token.kind == ERROR
            strip(self.core, token)  # a fetch gives only the code, and a traceback holds much
            if self.parked:
                touch(self)
        if token.kind == ERROR or (stream.keeps_markers and token.kind != END):
            keep(self, token)
        else:
            discard(self.core, token)

    cdef void advance(self) noexcept nogil:
        cdef int output
        for output in range(self.inputs if self.parked else 0):
            self.release_errors(output, NULL)
        if self.parked:
            wait_for_reader(self, self.core.feed)

    cdef void release_errors(self, int output, Item* up_to) noexcept nogil:
        """Queue the parked errors before `up_to`, or else all that nothing earlier can follow."""
        cdef Item* item = first_in_order(self.core.feed)
        cdef Item* following
        cdef Token** link
        cdef Token* token
        while item != NULL:
            link = &item.results
            while link[0] != NULL:
                token = link[0]
                if token.port == output:
                    link[0] = token.next
                    self.parked -= 1
                    self.queue_for_fetch(token)
                else:
                    link = &token.next
            if item == up_to:
                return
            if up_to == NULL and item.live and not item.reported & output_bit(output):
                return
            following = next_in_order(item)
            if item.live == 0 and item.results == NULL and item.first == NULL:
                remove_item(self.core, item)
            item = following

    cdef void queue_for_fetch(self, Token* token) noexcept nogil:
        if self.keeps[token.port] and self.lanes[token.port].count == self.keeps[token.port]:
            discard(self.core, self.take(token.port))
        append(&self.lanes[token.port], token)
        self.core.unread[token.port] += 1
        wake_callers(self.core, self.core.feed, ON_RESULT)

    cdef Token* take(self, int output) noexcept nogil:
        """The oldest fed result of an output that has one. The caller discards it."""
        self.core.unread[output] -= 1
        stream_moved(self.core, self.core.feed)
        return pop(&self.lanes[output])

    cdef void purge(self) noexcept nogil:
        """Delivered results outlast a cancellation, but not a reported exception."""
        cdef Token* before
        cdef Token* token
        cdef int output
        touch(self)
        for output in range(self.inputs if self.core.caught_count else 0):
            before, token = NULL, self.lanes[output].head
            while token != NULL:
                if was_caught(self.core, token):
                    discard(self.core, pop_after(&self.lanes[output], before))
                    self.core.unread[output] -= 1
                    stream_moved(self.core, self.core.feed)
                else:
                    before = token
                token = self.lanes[output].head if before == NULL else before.next

    cdef void clear(self) noexcept nogil:
        cdef int output
        for output in range(self.inputs):
            discard_all(self.core, self.lanes[output].head)


cdef inline void keep(Sink sink, Token* token) noexcept nogil:
    token.next = token.item.results
    token.item.results = token
    retire(sink.core, token)
