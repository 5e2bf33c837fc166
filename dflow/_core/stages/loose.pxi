# The stage of a UDF, or of a function with `choice_output`: any number of results on each port, but
# usually one. A UDF is also called, with no input, when another has reported an exception.

cimport cython
from libc.stdint cimport int64_t
from libc.stdlib cimport free

from dflow._core.engine cimport (
    NOTICE, Job, Token, Tokens, blank_token, clone, discard, discard_doomed, number, pop, send,
    set_ready, touch,
)
from dflow._core.system cimport list_append, zeroed


@cython.final
cdef class LooseStage(ExpandingStage):
    cdef Tokens* backlogs  # by port: results of the first job that other ports have overtaken
    cdef int64_t backlog
    cdef int* notices  # by instance
    cdef int notice_count

    def __init__(self, name, outputs, crew, runners, *, depth, on_full, routing):
        super().__init__(
            name, outputs, crew, runners, depth=depth, on_full=on_full, routing=routing
        )
        self.backlogs = <Tokens*>zeroed(self.outputs * sizeof(Tokens))
        self.notices = <int*>zeroed(self.crew.size * sizeof(int))

    def __dealloc__(self):
        free(self.backlogs)
        free(self.notices)

    cdef bint send_results(self, Job* job) noexcept nogil:
        """A UDF may fill one port before the next, so a full port must not hold up the others."""
        cdef Token* token
        cdef int port
        if self.backlog == 0 and self.send_all(&job.outbox):
            return True
        while job.outbox.first != NULL:
            token = pop(&job.outbox)
            list_append(&self.backlogs[token.port], token)
        self.backlog = 0
        for port in range(self.outputs):
            self.send_all(&self.backlogs[port])
            self.backlog += self.backlogs[port].count
        return self.backlog == 0

    cdef void pass_marker(self, Token* marker) noexcept nogil:
        """In order, it stands for its value's result, so that a join downstream stays in step."""
        cdef Token* token
        cdef int port
        if not (self.in_order and marker.key):
            OrderedStage.pass_marker(self, marker)
            return
        for port in range(self.outputs):
            token = clone(self.core, marker)
            number(&self.outlets[port], token)
            send(self.core, &self.outlets[port], token)
        discard(self.core, marker)

    cdef void purge(self) noexcept nogil:
        cdef int port
        for port in range(self.outputs):
            discard_doomed(self.core, &self.backlogs[port])
        OrderedStage.purge(self)

    cdef int blocked_port(self) noexcept nogil:
        cdef int port
        for port in range(self.outputs):
            if self.backlogs[port].first != NULL:
                return port
        return OrderedStage.blocked_port(self)

    # Notices

    cdef void notify(self) noexcept nogil:
        cdef int i
        for i in range(self.crew.size):
            self.notices[i] += 1
        self.notice_count += self.crew.size
        touch(self)

    cdef bint offer_unasked(self) noexcept nogil:
        cdef int i
        if self.notice_count == 0 or self.core.feed.stream.cancelled:
            return False
        for i in range(self.crew.size):
            if self.notices[i] and self.is_free(i):
                self.reason = NOTICE
                set_ready(self, i, NULL)
                return True
        return False

    cdef Token* start_unasked(self) noexcept nogil:
        self.notices[self.next_instance] -= 1
        self.notice_count -= 1
        return blank_token(self.core)
