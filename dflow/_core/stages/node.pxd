from libc.stdint cimport int64_t, uint64_t

from dflow._core.data cimport DF_FLAG_EOS, DF_FLAG_SEG
from dflow._core.engine cimport (
    Emission, Instance, Job, Jobs, Payload, Reason, Stage, Token, Tokens, new_payload,
)


cdef enum OnFull:
    BLOCK
    DROP_OLDEST
    DROP_NEWEST

# Which instance gets a message.
cdef enum Routing:
    ANY_FREE
    BY_ID
    STICKY  # any free one, and then the same for that id


cdef struct Route:
    uint64_t transaction_id
    int base


cdef inline bint is_boundary(Token* token) noexcept nogil:
    return token.header.flow_flags & (DF_FLAG_EOS | DF_FLAG_SEG)


cdef class QueueStage(Stage):
    cdef OnFull on_full
    cdef public bint keeps_boundaries  # a marker with EOS or SEG must not overtake values here

    cdef void enqueue(self, Tokens* queue, Token* token) noexcept nogil
    cdef void purge_queue(self, Tokens* queue) noexcept nogil
    cdef void count_out(self, int64_t values) noexcept nogil

    cdef inline bint waits_its_turn(self, Token* marker) noexcept nogil:
        return self.in_order or (self.keeps_boundaries and is_boundary(marker))


cdef class NodeStage(QueueStage):
    cdef Tokens queue
    cdef tuple runners
    cdef void** runner_of
    cdef Job* jobs
    cdef Jobs free_jobs
    cdef int job_count
    cdef bint* taken  # by instance: it has a job here, running or paused
    cdef Routing routing
    cdef Route* routes

    cdef void review(self) noexcept nogil
    cdef void pass_marker(self, Token* marker) noexcept nogil
    cdef bint pass_first(self) noexcept nogil
    cdef int choose_instance(self, Token* token) noexcept nogil
    cdef Job* new_job(self, Token* inputs, int instance, Reason reason) noexcept nogil
    cdef void claim(self, Job* job) noexcept nogil
    cdef void release(self, Job* job) noexcept nogil
    cdef Token* realise(self, Emission* emission, Token* inputs) noexcept nogil

    cdef inline bint is_free(self, int instance) noexcept nogil:
        cdef Instance* state = &self.crew.instances[instance]
        return not (state.busy or state.lost or self.taken[instance])

    cdef inline Payload* payload_of(self, Emission* emission) noexcept nogil:
        if emission.object == NULL and emission.native == NULL:
            return NULL
        cdef Payload* payload = new_payload(self.core, emission.object)
        payload.native = emission.native
        payload.shared = emission.shared
        payload.wrapped = emission.wrapped
        return payload
