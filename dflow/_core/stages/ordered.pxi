# What the stages share that run one input at a time, and send their instances' results in order.

from libc.stdint cimport int64_t

from dflow._core.engine cimport (
    VALUE, Job, Jobs, Outlet, Reason, Token, Tokens, can_send, discard, discard_doomed, is_doomed,
    made_room, number, pop, send, send_everywhere,
)
from dflow._core.system cimport expect, list_append, list_prepend, list_remove


cdef class OrderedStage(NodeStage):
    cdef Jobs outstanding  # running, paused or with results to send; in the order of their inputs
    cdef bint renumbers  # its results do not keep the positions of its inputs

    cdef inline Token* take_input(self) noexcept nogil:
        self.queued -= 1
        made_room(self)
        return pop(&self.queue)

    cdef inline Job* open_job(self, Token* inputs, Reason reason) noexcept nogil:
        cdef Job* job = self.new_job(inputs, self.next_instance, reason)
        list_append(&self.outstanding, job)
        return job

    cdef void advance(self) noexcept nogil:
        cdef Job* job = self.outstanding.first
        while job != NULL and self.send_results(job) and job.inputs == NULL:
            list_remove(&self.outstanding, job)
            list_prepend(&self.free_jobs, job)
            job = self.outstanding.first
        while job == NULL and self.queue.first != NULL and self.pass_first():
            pass
        self.review()

    cdef bint send_results(self, Job* job) noexcept nogil:
        """Send what the oldest job has made. False if some of it has to wait for room."""
        return self.send_all(&job.outbox)

    cdef inline bint send_all(self, Tokens* tokens) noexcept nogil:
        cdef Token* token
        cdef Outlet* outlet
        while tokens.first != NULL:
            outlet = &self.outlets[tokens.first.port]
            if tokens.first.kind == VALUE and not can_send(outlet):
                return False
            token = pop(tokens)
            if self.renumbers and token.key and not is_doomed(self.core, token):
                number(outlet, token)
            send(self.core, outlet, token)
        return True

    cdef void pass_marker(self, Token* marker) noexcept nogil:
        if self.renumbers:
            marker.key = 0
        send_everywhere(self, marker)

    cdef void purge(self) noexcept nogil:
        cdef Job* job = self.outstanding.first
        while job != NULL:
            discard_doomed(self.core, &job.outbox)
            job = job.next
        NodeStage.purge(self)

    cdef void clear(self) noexcept nogil:
        cdef Job* job = self.outstanding.first
        while job != NULL:
            discard(self.core, job.inputs)
            job.inputs = NULL
            job = job.next

    cdef int blocked_port(self) noexcept nogil:
        cdef Job* job = self.outstanding.first
        return -1 if job == NULL or job.outbox.first == NULL else job.outbox.first.port

    cdef void verify(self) noexcept nogil:
        cdef int64_t jobs = self.outstanding.count + self.free_jobs.count
        expect(jobs == self.job_count, b"a job is neither outstanding nor free")
        NodeStage.verify(self)
