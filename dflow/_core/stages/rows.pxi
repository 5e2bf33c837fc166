# What the stages share whose jobs take several messages, called rows. Rows may run in any order,
# and their results are sent in the order of arrival.

from libc.stdint cimport UINT64_MAX, int64_t, uint64_t

from dflow._core.engine cimport (
    INPUT, VALUE, Job, Token, Tokens, can_send, discard, discard_doomed, made_room, pop, send,
    set_ready, set_unready, strip, touch,
)
from dflow._core.system cimport list_append, list_insert_after, list_prepend, list_remove


cdef class RowsStage(NodeStage):
    cdef int64_t size  # the most rows in a job
    cdef uint64_t arrivals
    cdef Tokens finished  # by order; each is a spent input whose partners are its results
    cdef bint blocked

    cdef void accept(self, int port, Token* token) noexcept nogil:
        self.arrivals += 1
        token.order = self.arrivals
        self.enqueue(&self.queue, token)
        touch(self)

    cdef void mark(self, int port, Token* token) noexcept nogil:
        self.arrivals += 1
        token.order = self.arrivals
        NodeStage.mark(self, port, token)

    cdef inline Token* oldest_value(self) noexcept nogil:
        cdef Token* token = self.queue.first
        while token != NULL and token.kind != VALUE:
            token = token.next
        return token

    cdef bint is_ripe(self, Token* head) noexcept nogil:
        """Whether a job that begins with the oldest value may be offered now."""
        return True

    cdef bint wants_company(self, Token* head) noexcept nogil:
        """Whether more input would make that job better."""
        return self.queued < min(self.size, self.depth)

    cdef void review(self) noexcept nogil:
        cdef Token* head = self.oldest_value()
        cdef int instance = -1
        if head != NULL and self.free_jobs.count and self.may_run_ahead(head):
            if self.is_ripe(head):
                instance = self.choose_instance(head)
        if instance < 0:
            set_unready(self)
            return
        self.patient = self.wants_company(head)
        set_ready(self, instance, head.stream)

    cdef inline bint may_run_ahead(self, Token* head) noexcept nogil:
        if self.blocked:
            return False
        return self.finished.count < self.depth or head.order < self.finished.first.order

    cdef inline void take_row(self, Token* token, Tokens* rows) noexcept nogil:
        list_remove(&self.queue, token)
        list_append(rows, token)

    cdef Job* start(self, Tokens* rows) noexcept nogil:
        """The job for the rows that `begin` has taken."""
        self.queued -= rows.count
        made_room(self)
        cdef Job* job = self.new_job(rows.first, self.next_instance, INPUT)
        job.rows = rows.count
        set_unready(self)
        self.review()
        return job

    cdef void finish(self, Job* job) noexcept nogil:
        cdef Token* row = job.inputs
        cdef Token* following
        cdef Token* before = NULL
        cdef Token* results
        cdef Token* result
        cdef int start = 0, end, i, index
        self.release(job)
        if self.finished.first != NULL and self.finished.last.order < row.order:
            before = self.finished.last
        for index in range(job.rows):
            following, results, end = row.next, NULL, start
            while end < job.count and job.emitted[end].row == index:
                end += 1
            for i in range(end - 1, start - 1, -1):
                result = self.realise(&job.emitted[i], row)
                result.partner, results = results, result
            strip(self.core, row)
            row.partner = results
            before = insert_in_order(&self.finished, before, row)
            row, start = following, end
        job.count = 0
        job.inputs = NULL
        list_prepend(&self.free_jobs, job)
        self.advance()

    cdef void advance(self) noexcept nogil:
        cdef uint64_t running = UINT64_MAX, waiting
        cdef int i
        for i in range(self.job_count):
            if self.jobs[i].inputs != NULL:
                running = min(running, self.jobs[i].inputs.order)
        self.blocked = False
        while True:
            waiting = UINT64_MAX if self.queue.first == NULL else self.queue.first.order
            if self.finished.first != NULL and self.finished.first.order < min(running, waiting):
                if not self.send_results():
                    self.blocked = True
                    break
            elif waiting >= running or not self.pass_first():
                break
        self.review()

    cdef bint send_results(self) noexcept nogil:
        """Send the oldest finished row. False if a consumer has no room for the rest of it."""
        cdef Token* row = self.finished.first
        cdef Token* result
        while row.partner != NULL:
            result = row.partner
            if result.kind == VALUE and not can_send(&self.outlets[result.port]):
                return False
            row.partner, result.partner = result.partner, NULL
            send(self.core, &self.outlets[result.port], result)
        discard(self.core, pop(&self.finished))
        return True

    cdef void purge(self) noexcept nogil:
        discard_doomed(self.core, &self.finished)
        NodeStage.purge(self)

    cdef int blocked_port(self) noexcept nogil:
        return self.finished.first.partner.port if self.blocked else -1


cdef Token* insert_in_order(Tokens* tokens, Token* before, Token* token) noexcept nogil:
    """Insert somewhere after `before`, or anywhere if that is NULL. Returns the token."""
    cdef Token* after = tokens.first if before == NULL else before.next
    while after != NULL and after.order < token.order:
        before, after = after, after.next
    list_insert_after(tokens, before, token)
    return token
