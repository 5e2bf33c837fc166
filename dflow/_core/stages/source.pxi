# Admits transactions, first come first served, each to all of its inputs or to none.

cimport cython
from libc.stdint cimport UINT64_MAX, uint64_t
from libc.stdlib cimport free

from dflow._core.engine cimport (
    FETCH, ON_ADMISSION, VALUE, WHOLE_CREDIT, Item, Stage, Stream, Token, can_send, derive,
    discard_all, number, open_item, pop, release_item, send, touch, wait_for_reader, wake_callers,
)
from dflow._core.system cimport list_append, list_clear, list_remove, zeroed


@cython.final
cdef class Source(Stage):
    """Output i is the graph's input i. Output `width` + i announces it to gathers."""

    def __init__(self, int width, bint n_mapping):
        super().__init__("", 0, 2 * width)
        self.width = width
        self.n_mapping = n_mapping
        self.last_ids = <uint64_t*>zeroed(width * sizeof(uint64_t))

    def __dealloc__(self):
        free(self.last_ids)

    cdef void offer(self, Request* request) noexcept nogil:
        """Admit or refuse it now, or leave it WAITING: its stream is woken when that changes."""
        if self.core.status.refusing or request.stream.cancelled:
            turn_away(self, request, CLOSED)
        elif self.core.status.broken:
            turn_away(self, request, BROKEN)
        elif self.requests.first == NULL and self.inputs_have_room(request) and (
            self.fetch_has_room(request.stream)
        ):
            self.admit(request)
        else:
            request.state = WAITING
            list_append(&self.requests, request)
            self.queued += 1
            self.partial += request.tokens.count < self.width
            touch(self)

    cdef void withdraw(self, Request* request, Admission state) noexcept nogil:
        if request.state == WAITING:
            self.unlink(request)
            turn_away(self, request, state)
            touch(self)

    cdef void unlink(self, Request* request) noexcept nogil:
        list_remove(&self.requests, request)
        self.queued -= 1
        self.partial -= request.tokens.count < self.width
        wake_callers(self.core, request.stream, ON_ADMISSION)

    cdef void advance(self) noexcept nogil:
        cdef Request* request = self.requests.first
        cdef Request* following
        while request != NULL:
            following = request.next
            if self.core.status.broken and request.stream.reader == FETCH:
                self.withdraw(request, BROKEN)
            elif not self.inputs_have_room(request):
                if self.partial == 0:
                    return
            elif self.fetch_has_room(request.stream):
                self.unlink(request)
                self.admit(request)
            request = following

    cdef void purge(self) noexcept nogil:
        cdef Request* request = self.requests.first
        cdef Request* following
        while request != NULL:
            following = request.next
            if request.stream.cancelled:
                self.withdraw(request, CLOSED)
            request = following

    cdef int blocked_port(self) noexcept nogil:
        return self.blocked if self.requests.first != NULL else -1

    cdef void restart_ids(self) noexcept nogil:
        cdef int port
        for port in range(self.width):
            self.last_ids[port] = 0

    cdef bint fetch_has_room(self, Stream* stream) noexcept nogil:
        """Results that nobody fetches hold up feed here, and so never fill the graph."""
        cdef int output
        if stream.reader != FETCH:
            return True
        for output in range(self.core.graph.outputs):
            if self.core.feed.unread[output] + stream.transactions >= stream.limit:
                self.blocked = -1
                wait_for_reader(self, stream)
                return False
        return True

    cdef bint inputs_have_room(self, Request* request) noexcept nogil:
        cdef Token* token = request.tokens.first
        while token != NULL:
            self.blocked = token.port
            if token.kind == VALUE and not can_send(&self.outlets[token.port]):
                return False
            if not can_send(&self.outlets[self.width + token.port]):
                return False
            token = token.next
        return True

    cdef bint ids_are_valid(self, Request* request) noexcept nogil:
        cdef Token* token = request.tokens.first
        cdef uint64_t given
        while token != NULL:
            given = token.header.transaction_id
            if not self.n_mapping:
                token.header.transaction_id = 0
            elif given and (given < self.last_ids[token.port] or given == UINT64_MAX):
                return False
            token = token.next
        return True

    cdef void admit(self, Request* request) noexcept nogil:
        cdef Stream* stream = request.stream
        cdef Token* token
        cdef Token* announcement
        cdef Item* item
        cdef uint64_t transaction
        if stream.reader == FETCH and not self.ids_are_valid(request):
            turn_away(self, request, BAD_ID)
            return
        request.state = ADMITTED
        self.core.ledger.serial += 1
        transaction = self.core.ledger.serial
        self.core.totals.fed += 1
        self.core.totals.in_flight += 1
        item = open_item(self.core, &stream.top)
        item.counted = True
        item.live = 1 + request.tokens.count
        while request.tokens.first != NULL:
            token = pop(&request.tokens)
            token.stream = stream
            token.item = item
            token.transaction = transaction
            token.credit = WHOLE_CREDIT
            token.origin = self.index
            if token.header.transaction_id == 0:
                self.last_ids[token.port] += 1
                token.header.transaction_id = self.last_ids[token.port]
            elif stream.reader == FETCH:
                self.last_ids[token.port] = token.header.transaction_id
            number(&self.outlets[token.port], token)
            if self.outlets[self.width + token.port].count:
                announcement = derive(self.core, token)
                announcement.kind = VALUE
                announcement.header.ret_code = 0
                send(self.core, &self.outlets[self.width + token.port], announcement)
            send(self.core, &self.outlets[token.port], token)
        release_item(self.core, item)


cdef void turn_away(Source source, Request* request, Admission state) noexcept nogil:
    discard_all(source.core, request.tokens.first)
    list_clear(&request.tokens)
    request.state = state
