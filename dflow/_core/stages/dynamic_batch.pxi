# DynamicBatch's stage: chooses which waiting messages run together.

cimport cython
cimport numpy as cnp
from cpython.ref cimport PyObject
from libc.stdint cimport UINT64_MAX, int64_t, uint64_t
from libc.stdlib cimport free, qsort

from dflow._core.data cimport DF_FLAG_EOS, Msg, Tensor, df_tensor
from dflow._core.engine cimport (
    VALUE, Job, Payload, Token, Tokens, clock, coded_input, scramble, set_timer, touch,
)
from dflow._core.system cimport zeroed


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


@cython.final
cdef class BatchStage(RowsStage):
    """Only messages of one signature, that is of the same types and shapes, share a batch.

    With `padded`, axis 0 is no part of the signature. With `converts`, lists will become arrays.
    A `window` sorts by length in rounds: all that is waiting, up to that many, is cut into
    batches, and later arrivals wait for the next round. So none starves.
    """

    cdef int64_t window, patience
    cdef bint padded, converts
    cdef bint hurried  # do not wait for more
    cdef uint64_t batches

    def __init__(
        self, name, outputs, crew, runners, *, depth, on_full, size, window, double seconds,
        padded, converts,
    ):
        super().__init__(name, outputs, crew, runners, depth, on_full, "any")
        self.size, self.window = size, window
        self.patience = <int64_t>(seconds * 1e9)
        self.padded, self.converts = padded, converts

    cdef void accept(self, int port, Token* token) noexcept nogil:
        token.batch = 0
        self.measure(token)
        if self.patience:
            token.arrived = clock(self.core)
            self.hurried |= is_boundary(token) != 0
        RowsStage.accept(self, port, token)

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

    cdef void review(self) noexcept nogil:
        if self.queued == 0:
            self.hurried = False
        RowsStage.review(self)

    cdef bint wants_company(self, Token* head) noexcept nogil:
        return not head.batch and self.queued < min(max(self.size, self.window), self.depth)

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
        cdef Token* token = head
        cdef Token* following
        cdef Tokens rows = Tokens(NULL, NULL, 0)
        cdef int64_t size = 1 if head.signature == ALONE else self.size
        if self.window and not head.batch:
            self.sort_round()
        while token != NULL and rows.count < size:
            following = token.next
            if token.kind == VALUE and token.signature == head.signature:
                if token.batch == head.batch:
                    self.take_row(token, &rows)
            token = following
        return self.start(&rows)

    cdef void sort_round(self) noexcept nogil:
        cdef Token** tokens = <Token**>zeroed(min(self.window, self.queued) * sizeof(Token*))
        cdef Token* token = self.queue.first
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
