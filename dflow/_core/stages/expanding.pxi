# The stage of a generator: any number of results for each input, made a few at a time.

from libc.stdint cimport int64_t
from libc.stdlib cimport free

from dflow._core.engine cimport (
    ABORT, END, INPUT, RESUME, SKIPPED, VALUE, Item, Job, Reason, Token, derive, discard, is_doomed,
    may_grow, open_item, scramble, set_ready, set_unready, touch, wait_for_reader,
)
from dflow._core.system cimport list_append, zeroed


cdef class ExpandingStage(OrderedStage):
    cdef Reason reason  # of the job that is ready
    cdef Job* resumable
    cdef int paused
    cdef bint silence_skips  # an input that gives nothing on a port is reported as skipped
    cdef int* remaining  # scratch space of commit, by port
    cdef Item** children

    def __init__(self, name, outputs, crew, runners, *, depth, on_full, routing):
        cdef int i
        super().__init__(name, outputs, crew, runners, depth, on_full, routing)
        self.renumbers = self.silence_skips = True
        self.remaining = <int*>zeroed(self.outputs * sizeof(int))
        self.children = <Item**>zeroed(self.outputs * sizeof(Item*))
        for i in range(self.job_count):
            self.jobs[i].expands = True

    def __dealloc__(self):
        free(self.remaining)
        free(self.children)

    # Choosing the next job

    cdef void review(self) noexcept nogil:
        if self.paused and self.offer_resumption():
            return
        if self.free_jobs.count and (self.offer_unasked() or self.offer_input()):
            return
        if self.ready:
            set_unready(self)

    cdef inline bint offer_input(self) noexcept nogil:
        cdef Token* head = self.queue.first
        cdef int instance = -1 if head == NULL or head.kind != VALUE else self.choose_instance(head)
        if instance < 0 or not self.reader_has_room(head):
            return False
        self.reason = INPUT
        set_ready(self, instance, head.stream)
        return True

    cdef bint offer_resumption(self) noexcept nogil:
        cdef Job* job = self.outstanding.first
        cdef int64_t ahead = 1 if self.crew.size == 1 else self.depth
        while job != NULL:
            if not job.running and job.more and not self.crew.instances[job.instance].busy:
                self.resumable = job
                if is_doomed(self.core, job.inputs):
                    self.reason = ABORT
                    set_ready(self, job.instance, NULL)
                    return True
                if job.outbox.count < ahead and self.reader_has_room(job.inputs):
                    self.reason = RESUME
                    set_ready(self, job.instance, job.inputs.stream)
                    return True
            job = job.next
        return False

    cdef bint reader_has_room(self, Token* token) noexcept nogil:
        if may_grow(self.core, token, self.reaches):
            return True
        wait_for_reader(self, token.stream)
        return False

    cdef bint offer_unasked(self) noexcept nogil:
        """Offer a job that no input starts, if one is due."""
        return False

    cdef Token* start_unasked(self) noexcept nogil:
        """What stands in for the input of the job that `offer_unasked` offered."""
        return NULL

    cdef Job* begin(self) noexcept nogil:
        cdef Job* job
        if self.reason == RESUME or self.reason == ABORT:
            job = self.resumable
            job.reason = self.reason
            self.paused -= 1
            self.claim(job)
        else:
            job = self.start(self.take_input() if self.reason == INPUT else self.start_unasked())
        set_unready(self)  # so that its next offer goes to the back of the list
        if self.free_jobs.count or self.paused:
            self.review()
        return job

    cdef Job* start(self, Token* inputs) noexcept nogil:
        cdef Job* job = self.open_job(inputs, self.reason)
        cdef int port
        for port in range(self.outputs):
            job.credit[port] = inputs.credit
        return job

    # Taking its results

    cdef void publish(self, Job* job) noexcept nogil:
        self.commit(job, False)
        touch(self)

    cdef void finish(self, Job* job) noexcept nogil:
        self.release(job)
        self.conclude(job)
        if job.more:
            self.paused += 1
        else:
            discard(self.core, job.inputs)
            job.inputs = NULL
        self.advance()

    cdef void conclude(self, Job* job) noexcept nogil:
        """Take over what a job that has ended or paused leaves behind."""
        self.commit(job, not job.more)

    cdef void commit(self, Job* job, bint final) noexcept nogil:
        """Give each of the job's emissions its own item and its share of the credit.

        The nth results of all ports share an item. The last of each port stays on the input's.
        """
        cdef Item* parent = job.inputs.item
        cdef Item* before = parent.children.last if parent != NULL else NULL
        cdef Token* token
        cdef int i, port
        for port in range(self.outputs):
            self.remaining[port] = 0
            self.children[port] = before
        for i in range(job.count):
            self.remaining[job.emitted[i].port] += 1
        for port in range(self.outputs):
            if final and self.remaining[port] == 0:
                self.close_port(job, port)
        for i in range(job.count):
            token = self.realise(&job.emitted[i], job.inputs)
            port = token.port
            self.remaining[port] -= 1
            if final and self.remaining[port] == 0:
                token.credit = job.credit[port]
            else:
                self.core.ledger.serial += 1
                token.credit = scramble(self.core.ledger.serial) if job.inputs.credit else 0
                job.credit[port] -= token.credit
                if parent != NULL:
                    token.item = self.next_child(parent, port)
                    token.item.live += 1
                    parent.live -= 1
            token.key = 1  # numbered as it is sent
            list_append(&job.outbox, token)
        job.count = 0

    cdef Item* next_child(self, Item* parent, int port) noexcept nogil:
        cdef Item* before = self.children[port]
        cdef Item* child = parent.children.first if before == NULL else before.next
        if child == NULL:
            child = open_item(self.core, parent)
        self.children[port] = child
        return child

    cdef void close_port(self, Job* job, int port) noexcept nogil:
        """Say that nothing more comes of the input on a port that has no last result to say so."""
        cdef bint silent = job.credit[port] == job.inputs.credit
        cdef bint asked = job.reason == INPUT or job.reason == RESUME
        cdef bint skipped = silent and asked and self.silence_skips
        cdef bint ends_segment = asked and self.keeps_boundaries and is_boundary(job.inputs)
        cdef bint has_credit = asked or not silent or is_boundary(job.inputs)
        cdef Token* token
        if skipped or (silent and ends_segment) or (self.outlets[port].gathered and has_credit):
            token = derive(self.core, job.inputs)
            token.kind = SKIPPED if skipped else END
            token.origin = self.index
            token.port = port
            token.key = 0
            token.credit = job.credit[port]
            list_append(&job.outbox, token)
