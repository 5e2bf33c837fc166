# CANN's CountBatch: stacks every so many tensors, or those that a timer finds waiting.

cimport cython
from libc.stdint cimport int64_t

from dflow._core.data cimport DF_FLAG_EOS, df_header
from dflow._core.engine cimport DATA_HELD, FLUSH, NOTHING_HELD, TIMER, Job, Token
from dflow._core.system cimport NEVER


@cython.final
cdef class CountBatcher(NodeRunner):
    """`timeout` is in milliseconds, with 0 for no timer."""

    cdef Py_ssize_t size, stride
    cdef int64_t timeout, deadline
    cdef bint padding
    cdef bint restarts  # the next message restarts the timer
    cdef list held
    cdef df_header header  # of the last message received

    def __init__(self, name, *, size, stride, timeout, padding):
        super().__init__(name, 1)
        self.size, self.stride, self.padding = size, stride, padding
        self.timeout = timeout * 1_000_000
        self.reset()

    cdef void reset(self) noexcept:
        self.held = []
        self.deadline = NEVER
        self.restarts = True

    cdef int run(self, Job* job) except -1:
        try:
            if job.reason == FLUSH:
                self.flush(job)
            elif job.reason == TIMER:
                self.expire(job)
            else:
                if job.is_overdue:
                    self.expire(job)
                self.receive(job, job.inputs)
        except BaseException:
            self.reset()
            raise
        finally:
            job.holds = DATA_HELD if self.held else NOTHING_HELD
            job.wake_at = self.deadline
        return 0

    cdef int receive(self, Job* job, Token* token) except -1:
        self.header = token.header
        if token.header.ret_code:
            self.reset()
            return self.forward(job, token, 0)
        value = read_value(job.core, token, &job.copied)
        if value is None and token.header.flow_flags & DF_FLAG_EOS:
            self.flush(job)
            return self.forward(job, token, 0)
        if array_of(value) is None:
            problem = f"CountBatch stacks tensors, but this is {type(value).__name__}"
        else:
            problem = mismatch(value, self.held[0], -1) if self.held else None
        if problem is not None:
            problem += f"; it and the {len(self.held)} held are discarded"
            self.reset()
            return self.reject(job, token, problem)
        if self.restarts and self.timeout:
            self.deadline = job.now + self.timeout
        self.held.append(value)
        self.restarts = len(self.held) == self.size
        if self.restarts:
            self.send_batch(job)
        return 0

    cdef int expire(self, Job* job) except -1:
        if job.now < self.deadline:  # a message has restarted the timer meanwhile
            return 0
        if not self.held:
            self.reset()
            return 0
        self.deadline = job.now + self.timeout
        return self.send_batch(job)

    cdef int flush(self, Job* job) except -1:
        if self.held:
            self.send_batch(job)
        self.reset()
        return 0

    cdef int send_batch(self, Job* job) except -1:
        batch = stack(self.held, self.size if self.padding else len(self.held), None)
        job.copied += batch.nbytes
        emit_under(job, batch, &self.header)
        self.held = self.held[self.stride:] if self.stride else []
        return 0
