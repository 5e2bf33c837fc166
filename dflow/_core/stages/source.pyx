"""Admits transactions, first come first served, each to all of its inputs or to none."""

cimport cython
from libc.stdint cimport UINT64_MAX
from libc.stdlib cimport free

from dflow._core.ledger cimport derive, discard_all, open_item, release_item
from dflow._core.stage cimport can_send, number, send, touch, wait_for_reader
from dflow._core.state cimport (
    FETCH, ON_ADMISSION, VALUE, WHOLE_CREDIT, Item, Token, pop, wake_callers, zeroed,
)

__all__ = ["Source"]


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
        if self.core.refusing or request.stream.cancelled:
            refuse(self, request, CLOSED)
        elif self.core.broken:
            refuse(self, request, BROKEN)
        elif self.first == NULL and self.inputs_have_room(request) and (
            self.fetch_has_room(request.stream)
        ):
            self.admit(request)
        else:
            request.state = WAITING
            request.prev, request.next = self.last, NULL
            if self.last == NULL:
                self.first = request
            else:
                self.last.next = request
            self.last = request
            self.queued += 1
            self.partial += request.tokens.count < self.width
            touch(self)

    cdef void withdraw(self, Request* request, Admission state) noexcept nogil:
        if request.state == WAITING:
            self.unlink(request)
            refuse(self, request, state)
            touch(self)

    cdef void unlink(self, Request* request) noexcept nogil:
        if request.prev == NULL:
            self.first = request.next
        else:
            request.prev.next = request.next
        if request.next == NULL:
            self.last = request.prev
        else:
            request.next.prev = request.prev
        self.queued -= 1
        self.partial -= request.tokens.count < self.width
        wake_callers(self.core, request.stream, ON_ADMISSION)

    cdef void advance(self) noexcept nogil:
        cdef Request* request = self.first
        cdef Request* following
        while request != NULL:
            following = request.next
            if self.core.broken and request.stream.reader == FETCH:
                self.withdraw(request, BROKEN)
            elif not self.inputs_have_room(request):
                if self.partial == 0:
                    return
            elif self.fetch_has_room(request.stream):
                self.unlink(request)
                self.admit(request)
            request = following

    cdef void purge(self) noexcept nogil:
        cdef Request* request = self.first
        cdef Request* following
        while request != NULL:
            following = request.next
            if request.stream.cancelled:
                self.withdraw(request, CLOSED)
            request = following

    cdef int blocked_port(self) noexcept nogil:
        return self.blocked if self.first != NULL else -1

    cdef void restart_ids(self) noexcept nogil:
        cdef int port
        for port in range(self.width):
            self.last_ids[port] = 0

    cdef bint fetch_has_room(self, Stream* stream) noexcept nogil:
        """Results that nobody fetches hold up feed here, and so never fill the graph."""
        cdef int output
        if stream.reader != FETCH:
            return True
        for output in range(self.core.outputs):
            if self.core.unread[output] + stream.transactions >= stream.limit:
                self.blocked = -1
                wait_for_reader(self, stream)
                return False
        return True

    cdef bint inputs_have_room(self, Request* request) noexcept nogil:
        cdef Token* token = request.tokens.head
        while token != NULL:
            self.blocked = token.port
            if token.kind == VALUE and not can_send(&self.outlets[token.port]):
                return False
            if not can_send(&self.outlets[self.width + token.port]):
                return False
            token = token.next
        return True

    cdef bint ids_are_valid(self, Request* request) noexcept nogil:
        cdef Token* token = request.tokens.head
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
            refuse(self, request, BAD_ID)
            return
        request.state = ADMITTED
        self.core.serial += 1
        transaction = self.core.serial
        self.core.fed += 1
        self.core.in_flight += 1
        item = open_item(self.core, &stream.top)
        item.counted = True
        item.live = 1 + request.tokens.count
        while request.tokens.head != NULL:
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


cdef void refuse(Source source, Request* request, Admission state) noexcept nogil:
    discard_all(source.core, request.tokens.head)
    request.tokens.head = NULL
    request.tokens.count = 0
    request.state = state
