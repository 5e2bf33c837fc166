"""DynamicBatch's stage: chooses which waiting messages run together, and restores their order."""

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport UINT64_MAX, int64_t, uint64_t
from libc.stdlib cimport free, qsort

from dflow._core.arrays cimport df_tensor
from dflow._core.ledger cimport discard, discard_doomed, strip
from dflow._core.message cimport DF_FLAG_EOS, DF_FLAG_SEG
from dflow._core.native.msg cimport Msg
from dflow._core.park cimport df_now_ns
from dflow._core.runner cimport coded_input
from dflow._core.stage cimport (
    can_send, clock, made_room, send, set_ready, set_timer, set_unready, touch,
)
from dflow._core.stages.node cimport NodeStage
from dflow._core.state cimport (
    INPUT, VALUE, Job, Payload, Token, Tokens, append, pop, pop_after, scramble, zeroed,
)
from dflow._core.tensor cimport Tensor

__all__ = ["BatchStage"]

cnp.import_array()


cdef extern from *:
    """
    /* These read fields that never change, of objects that a token keeps alive. */
    static inline int df_is_array(PyObject *o) { return PyArray_Check(o); }
    static inline int df_is_none(PyObject *o) { return o == Py_None; }
    static inline int df_has_type(PyObject *o, PyObject *t) { return (PyObject *)Py_TYPE(o) == t; }
    static inline int df_is_sequence(PyObject *o) { return PyList_Check(o) || PyTuple_Check(o); }
    static inline Py_ssize_t df_length(PyObject *o) {
        if (PyUnicode_Check(o)) return PyUnicode_GET_LENGTH(o);
        return df_is_sequence(o) || PyBytes_Check(o) ? Py_SIZE(o) : 0;
    }
    """
    bint is_array "df_is_array"(PyObject*) noexcept nogil
    bint is_none "df_is_none"(PyObject*) noexcept nogil
    bint has_type "df_has_type"(PyObject*, PyObject*) noexcept nogil
    bint is_sequence "df_is_sequence"(PyObject*) noexcept nogil
    Py_ssize_t length_of "df_length"(PyObject*) noexcept nogil

cdef PyObject* TENSOR = <PyObject*>Tensor

cdef enum:
    ALONE = 0  # the signature of a message that goes past the function
    BUNDLE_NS = 50000000  # how long a bundle should take


@cython.final
cdef class BatchStage(NodeStage):
    """Only messages of one signature, that is of the same types and shapes, share a batch.

    With `padded`, axis 0 is no part of the signature. With `converts`, lists will become arrays.
    A `window` sorts by length in rounds: all that is waiting, up to that many, is cut into
    batches, and later arrivals wait for the next round. So none starves.

    With `bundles`, messages only travel together, and are run one by one. A job is then any run of
    them in arrival order: this instance's share of what waits, and about BUNDLE_NS of work.
    """

    cdef int64_t size, window, patience
    cdef bint padded, converts, bundles
    cdef bint hurried  # do not wait for more
    cdef bint blocked
    cdef uint64_t arrivals, batches
    cdef Tokens finished  # by order; each is a spent input whose partners are its results

    def __init__(
        self, name, outputs, crew, runners, *, depth, on_full, size, window, double seconds,
        padded, converts, bundles=False,
    ):
        super().__init__(name, outputs, crew, runners, depth, on_full, "any")
        self.size, self.window = size, window
        self.patience = <int64_t>(seconds * 1e9)
        self.padded, self.converts, self.bundles = padded, converts, bundles

    cdef void accept(self, int port, Token* token) noexcept nogil:
        self.arrivals += 1
        token.order = self.arrivals
        token.batch = 0
        if self.bundles:
            token.signature = 1 + 2 * <uint64_t>token.header.route_label
        else:
            self.measure(token)
        if self.patience:
            token.arrived = clock(self.core)
            self.hurried |= token.header.flow_flags & (DF_FLAG_EOS | DF_FLAG_SEG) != 0
        self.enqueue(&self.queue, token)
        touch(self)

    cdef void mark(self, int port, Token* token) noexcept nogil:
        self.arrivals += 1
        token.order = self.arrivals
        NodeStage.mark(self, port, token)

    cdef void measure(self, Token* lead) noexcept nogil:
        """Set the signature of a set, and its length: that of its first input that has one."""
        cdef Token* token = lead
        cdef uint64_t signature = 1
        cdef int64_t length
        lead.length = 0
        while token != NULL:
            length = 0
            signature = scramble(signature + self.signature_of(token.payload, &length))
            lead.length = lead.length or length
            token = token.partner
        lead.signature = signature | 1
        if coded_input(lead) != NULL or (lead.header.flow_flags & DF_FLAG_EOS and is_empty(lead)):
            lead.signature = ALONE

    cdef uint64_t signature_of(self, Payload* payload, int64_t* length) noexcept nogil:
        cdef PyObject* value = NULL if payload == NULL or payload.wrapped else payload.object
        cdef df_tensor* tensor
        cdef uint64_t signature
        cdef int64_t* shape
        cdef int rank, axis
        cdef Msg* msg = NULL if payload == NULL else <Msg*>payload.native
        if value == NULL:
            if msg == NULL or msg.tensor.dtype < 0:
                return 0
            tensor = &msg.tensor
            signature = scramble(1 + 2 * tensor.dtype + msg.as_tensor)
            rank, shape = tensor.ndim, tensor.shape
        elif is_array(value):
            signature = 1 + 2 * cnp.PyArray_TYPE(<cnp.ndarray>value)
            rank = cnp.PyArray_NDIM(<cnp.ndarray>value)
            shape = <int64_t*>cnp.PyArray_DIMS(<cnp.ndarray>value)
        elif has_type(value, TENSOR):
            tensor = &(<Tensor>value).tensor
            signature, rank, shape = 2 + 2 * tensor.dtype, tensor.ndim, tensor.shape
        else:
            length[0] = length_of(value)
            if self.converts and is_sequence(value):
                return UINT64_MAX - (0 if self.padded else length[0])
            return 0
        length[0] = shape[0] if rank else 0
        for axis in range(rank):
            signature = scramble(signature) + (0 if self.padded and axis == 0 else shape[axis])
        return signature

    cdef inline Token* oldest_value(self) noexcept nogil:
        cdef Token* token = self.queue.head
        while token != NULL and token.kind != VALUE:
            token = token.next
        return token

    cdef void review(self) noexcept nogil:
        cdef Token* head = self.oldest_value()
        cdef int instance = -1
        if head == NULL:
            self.hurried = False
        elif self.free_jobs != NULL and self.may_run_ahead(head) and self.is_ripe(head):
            instance = self.choose_instance(head)
        if instance < 0:
            set_unready(self)
            return
        self.patient = not head.batch and self.queued < min(max(self.size, self.window), self.depth)
        set_ready(self, instance, head.stream)

    cdef inline bint may_run_ahead(self, Token* head) noexcept nogil:
        if self.blocked:
            return False
        return self.finished.count < self.depth or head.order < self.finished.head.order

    cdef bint is_ripe(self, Token* head) noexcept nogil:
        if self.patience == 0 or self.hurried or head.batch:
            return True
        if self.queued >= min(self.size, self.depth):
            return True
        if self.wake_at == head.arrived + self.patience:
            return False
        if clock(self.core) >= head.arrived + self.patience:
            return True
        set_timer(self, head.arrived + self.patience)
        return False

    cdef void expire(self, int64_t now) noexcept nogil:
        touch(self)

    cdef bint flush(self, bint ending) noexcept nogil:
        if self.hurried or self.patience == 0 or self.queued == 0:
            return False
        self.hurried = True
        touch(self)
        return True

    cdef Job* begin(self) noexcept nogil:
        cdef Token* head = self.oldest_value()
        cdef Token* before = NULL
        cdef Token* token = self.queue.head
        cdef Tokens rows = Tokens(NULL, NULL, 0)
        cdef int64_t size = 1 if head.signature == ALONE else self.size
        if self.window and not head.batch:
            self.plan_round()
        if self.bundles:
            size = min(size, (self.queued - 1) // self.crew.alive + 1)
        while token != NULL and rows.count < size:
            if token.kind == VALUE and token.signature == head.signature and (
                token.batch == head.batch
            ):
                append(&rows, pop_after(&self.queue, before))
            elif token.kind == VALUE and self.bundles:
                break
            else:
                before = token
            token = self.queue.head if before == NULL else before.next
        self.queued -= rows.count
        made_room(self)
        cdef Job* job = self.new_job(rows.head, self.next_instance, INPUT)
        job.rows = rows.count
        if self.bundles:
            self.calls += rows.count - 1
            job.now = df_now_ns()
        set_unready(self)
        self.review()
        return job

    cdef void plan_round(self) noexcept nogil:
        cdef Token** tokens = <Token**>zeroed(min(self.window, self.queued) * sizeof(Token*))
        cdef Token* token = self.queue.head
        cdef int64_t count = 0, filled = 0, i
        while token != NULL and count < self.window:
            if token.kind == VALUE:
                tokens[count] = token
                count += 1
            token = token.next
        qsort(tokens, count, sizeof(Token*), longest_first)
        for i in range(count):
            if i == 0 or filled == self.size or tokens[i].signature != tokens[i - 1].signature:
                self.batches += 1
                filled = 0
            tokens[i].batch = self.batches
            filled += 1
        free(tokens)

    cdef void finish(self, Job* job) noexcept nogil:
        cdef Token* row = job.inputs
        cdef Token* following
        cdef Token* before = NULL
        cdef Token* results
        cdef Token* result
        cdef int start = 0, end, i, index
        self.release(job)
        if self.bundles:
            self.size = max(1, job.rows * <int64_t>BUNDLE_NS // (df_now_ns() - job.now + 1))
        if self.finished.head != NULL and self.finished.tail.order < row.order:
            before = self.finished.tail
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
        job.next, self.free_jobs = self.free_jobs, job
        self.advance()

    cdef void advance(self) noexcept nogil:
        cdef uint64_t running = UINT64_MAX, waiting
        cdef int i
        for i in range(self.job_count):
            if self.jobs[i].inputs != NULL:
                running = min(running, self.jobs[i].inputs.order)
        self.blocked = False
        while True:
            waiting = UINT64_MAX if self.queue.head == NULL else self.queue.head.order
            if self.finished.head != NULL and self.finished.head.order < min(running, waiting):
                if not self.send_results():
                    self.blocked = True
                    break
            elif waiting >= running or not self.pass_first():
                break
        self.review()

    cdef bint send_results(self) noexcept nogil:
        """Send the oldest finished row. False if a consumer has no room for the rest of it."""
        cdef Token* row = self.finished.head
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
        return self.finished.head.partner.port if self.blocked else -1


cdef inline bint is_empty(Token* token) noexcept nogil:
    if token.payload != NULL and token.payload.native != NULL:
        return (<Msg*>token.payload.native).tensor.block == NULL
    return token.payload == NULL or is_none(token.payload.object)


cdef int longest_first(const void* left, const void* right) noexcept nogil:
    cdef Token* a = (<Token**>left)[0]
    cdef Token* b = (<Token**>right)[0]
    if a.signature != b.signature:
        return -1 if a.signature < b.signature else 1
    if a.length != b.length:
        return -1 if a.length > b.length else 1
    return -1 if a.order < b.order else 1


cdef Token* insert_in_order(Tokens* tokens, Token* before, Token* token) noexcept nogil:
    """Insert somewhere after `before`, or anywhere if that is NULL. Returns the token."""
    cdef Token** link = &tokens.head if before == NULL else &before.next
    while link[0] != NULL and link[0].order < token.order:
        link = &link[0].next
    token.next, link[0] = link[0], token
    if token.next == NULL:
        tokens.tail = token
    tokens.count += 1
    return token
