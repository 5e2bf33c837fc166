# DynamicBatch's stage: chooses which waiting messages run together, from the streams in turn.

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport UINT64_MAX, int64_t, uint64_t
from libc.stdlib cimport free, qsort

from dflow._core.data cimport DF_FLAG_EOS, Msg, Tensor, df_tensor
from dflow._core.engine cimport (
    Job, Lane, Payload, Token, clock, coded_input, is_over_budget, next_serial, scramble, set_timer,
    set_unready, touch,
)
from dflow._core.system cimport NEVER, list_clear, list_prepend, list_remove, zeroed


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


cdef struct BatchLine:
    RoundLine in_rounds
    int64_t offered  # its share of BatchStage.offered
    bint is_hurried  # its values wait for no more, until none is left
    bint is_ripe  # it has its turn, and has waited enough


@cython.final
cdef class BatchStage(RowsStage):
    """Only messages of one signature, that is of the same types and shapes, share a batch.

    With `padded`, axis 0 is no part of the signature. With `converts`, lists will become arrays.
    A `window` sorts by length in rounds: all that is waiting, up to that many, is cut into
    batches, and later arrivals wait for the next round. So none starves.
    """

    cdef int64_t window, patience
    cdef bint padded, converts
    cdef int64_t offered  # the values of the lines that have a turn
    cdef int64_t ripe  # how many of those lines are
    cdef uint64_t batches

    def __init__(self, *args, size, window, double seconds, padded, converts, **keywords):
        super().__init__(*args, **keywords)
        self.spare_lanes.size = sizeof(BatchLine)
        self.size, self.window = size, window
        self.narrow_depth *= size
        self.patience = <int64_t>(seconds * 1e9)
        self.padded, self.converts = padded, converts

    cdef void accept(self, Lane* lane, int port, Token* token) noexcept nogil:
        token.batch, token.order = 0, next_serial(self.core)
        self.measure(token)
        if self.patience:
            token.arrived = clock(self.core)
            (<BatchLine*>lane).is_hurried |= is_boundary(token)
        LineStage.accept(self, lane, port, token)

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

    # When a batch is ready

    cdef void count_turn(self, Line* line) noexcept nogil:
        cdef BatchLine* own = <BatchLine*>line
        self.set_turn(line, self.may_take_input(line))
        self.offered -= own.offered
        self.ripe -= own.is_ripe
        own.is_hurried = own.is_hurried and line.queued
        own.offered = 0 if not line.turn else 1 if self.is_serial else line.queued
        own.is_ripe = line.turn and self.has_waited_enough(own)
        self.offered += own.offered
        self.ripe += own.is_ripe
        if self.patience and (own.is_ripe or not line.turn):
            set_timer(&line.lane, NEVER)

    cdef bint has_waited_enough(self, BatchLine* own) noexcept nogil:
        """If it has not, its timer is set."""
        cdef Line* line = <Line*>own
        cdef int64_t deadline = line.waiting.arrived + self.patience
        if self.patience == 0 or own.is_hurried or line.lane.is_ending or line.waiting.batch:
            return True
        if line.queued >= self.depth or is_over_budget(self.core, line.lane.stream):
            return True
        if line.lane.timer.wake_at != deadline and clock(self.core) >= deadline:
            return True
        set_timer(&line.lane, deadline)
        return False

    cdef int instance_for(self, Line* line) noexcept nogil:
        if self.offered < self.size and not (<BatchLine*>line).is_ripe:
            return -1
        return NodeStage.instance_for(self, line)

    cdef void review(self) noexcept nogil:
        cdef int instance = self.find_turn() if self.ripe or self.offered >= self.size else -1
        if instance < 0:
            set_unready(self)
            return
        cdef int64_t wanted = min(max(self.size, self.window), self.depth)
        self.patient = not self.next_line.waiting.batch and self.offered < wanted
        self.offer(instance, self.offered)

    cdef double time_for(self, Lane* lane, double messages, bint waits) noexcept nogil:
        cdef int64_t lines = self.turns.count if waits else -1
        cdef double for_company = self.patience * min(messages, 1) if waits else 0
        return for_company + time_in_line(self, <Line*>lane, messages, lines, self.size)

    cdef void expire(self, Lane* lane, int64_t now) noexcept nogil:
        touch(lane)

    cdef bint hurry(self, Lane* lane) noexcept nogil:
        if (<BatchLine*>lane).is_ripe or not (<Line*>lane).turn:
            return False
        (<BatchLine*>lane).is_hurried = True
        touch(lane)
        return True

    # Filling it

    cdef Job* begin(self) noexcept nogil:
        cdef Token* head = self.next_line.waiting
        cdef Rows rows = Rows(NULL, NULL, 0)
        cdef int64_t size = 1 if head.signature == ALONE else self.size
        cdef Token* token
        cdef Round round
        if self.window and not head.batch:
            self.sort_round()
        self.open_round(&round, head.batch, head.signature)
        while rows.count < size:
            token = next_in_round(&round)
            if token == NULL:
                break
            self.take_row(round.served, token, &rows)
        while self.turns.count > 1 and self.turns.last != round.served:
            self.end_turn(self.turns.first)  # the next batch begins where this one stopped
        return self.start(&rows)

    cdef void open_round(self, Round* round, uint64_t batch, uint64_t signature) noexcept nogil:
        list_remove(&self.turns, self.next_line)
        list_prepend(&self.turns, self.next_line)
        round.fresh, round.served = self.next_line, NULL
        round.batch, round.signature, round.is_serial = batch, signature, self.is_serial
        list_clear(&round.again)

    cdef void sort_round(self) noexcept nogil:
        """Cut a window's worth of the values that have no batch yet into batches."""
        cdef Token** tokens = <Token**>zeroed(min(self.window, self.offered) * sizeof(Token*))
        cdef int64_t count = 0, filled = 0, i
        cdef Token* token
        cdef Round round
        self.open_round(&round, 0, ANY_SIGNATURE)
        while count < self.window:
            token = next_in_round(&round)
            if token == NULL:
                break
            tokens[count] = token
            count += 1
        qsort(tokens, count, sizeof(Token*), longest_first)
        for i in range(count):
            if i == 0 or filled == self.size or tokens[i].signature != tokens[i - 1].signature:
                self.batches += 1
                filled = 0
            tokens[i].batch = self.batches
            filled += 1
        free(tokens)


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
