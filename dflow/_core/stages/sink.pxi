# Receives what reaches the graph's outputs. It always has room.
#
# The results of calls and maps stay on their items, whose tree gives their order. Fed results go
# into one queue for each output. An error may have overtaken earlier values on its way, so it is
# parked on its item until those have arrived.

cimport cython
from libc.stdint cimport int64_t
from libc.stdlib cimport free

from dflow._core.engine cimport (
    DROPPED, END, ERROR, FETCH, ON_RESULT, SAW_DROP, SAW_ERROR, SAW_VALUE, Item, Stage, Stream,
    Token, Tokens, discard, first_in_order, next_in_order, output_bit, pop, remove_item, retire,
    stream_moved, strip, touch, wait_for_reader, wake_callers, was_caught,
)
from dflow._core.system cimport expect, list_append, list_prepend, list_remove, zeroed


@cython.final
cdef class Sink(Stage):
    """Input i is the graph's output i. Its queue keeps the newest `keeps[i]`; 0 keeps all."""

    def __init__(self, list keeps not None):
        super().__init__("", len(keeps), 0)
        self.queues = <Tokens*>zeroed(self.inputs * sizeof(Tokens))
        self.keeps = <int64_t*>zeroed(self.inputs * sizeof(int64_t))
        for output in range(self.inputs):
            self.keeps[output] = keeps[output]

    def __dealloc__(self):
        free(self.keeps)
        free(self.queues)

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
            wait_for_reader(self, self.core.feed.stream)

    cdef void release_errors(self, int output, Item* up_to) noexcept nogil:
        """Queue the parked errors before `up_to`, or else all that nothing earlier can follow."""
        cdef Item* item = first_in_order(self.core.feed.stream)
        cdef Item* following
        cdef Token* token
        cdef Token* later
        while item != NULL:
            token = item.results.first
            while token != NULL:
                later = token.next
                if token.port == output:
                    list_remove(&item.results, token)
                    self.parked -= 1
                    self.queue_for_fetch(token)
                token = later
            if item == up_to:
                return
            if up_to == NULL and item.live and not item.reported & output_bit(output):
                return
            following = next_in_order(item)
            if item.live == 0 and not item.results.count and item.children.first == NULL:
                remove_item(self.core, item)
            item = following

    cdef void queue_for_fetch(self, Token* token) noexcept nogil:
        if self.keeps[token.port] and self.queues[token.port].count == self.keeps[token.port]:
            discard(self.core, self.take(token.port))
        list_append(&self.queues[token.port], token)
        self.core.feed.unread[token.port] += 1
        wake_callers(self.core, self.core.feed.stream, ON_RESULT)

    cdef Token* take(self, int output) noexcept nogil:
        """The oldest fed result of an output that has one. The caller discards it."""
        self.core.feed.unread[output] -= 1
        stream_moved(self.core, self.core.feed.stream)
        return pop(&self.queues[output])

    cdef void purge(self) noexcept nogil:
        """Delivered results outlast a cancellation, but not a reported exception."""
        cdef Token* following
        cdef Token* token
        cdef int output
        touch(self)
        for output in range(self.inputs if self.core.feed.caught_count else 0):
            token = self.queues[output].first
            while token != NULL:
                following = token.next
                if was_caught(self.core, token):
                    list_remove(&self.queues[output], token)
                    discard(self.core, token)
                    self.core.feed.unread[output] -= 1
                    stream_moved(self.core, self.core.feed.stream)
                token = following

    cdef void clear(self) noexcept nogil:
        cdef int output
        for output in range(self.inputs):
            while self.queues[output].count:
                discard(self.core, self.take(output))

    cdef void verify(self) noexcept nogil:
        cdef int64_t* unread = self.core.feed.unread
        cdef int output
        for output in range(self.inputs):
            expect(self.queues[output].count == unread[output], b"unread results are miscounted")


cdef inline void keep(Sink sink, Token* token) noexcept nogil:
    list_prepend(&token.item.results, token)
    retire(sink.core, token)
