# CANN's TimeBatch: joins the tensors whose header times fill a window. It reads no clock.

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint64_t

from dflow._core.data cimport DF_FLAG_EOS, DF_FLAG_SEG, df_header
from dflow._core.engine cimport DATA_HELD, FLUSH, NOTHING_HELD, Job, Token

import numpy as np


@cython.final
cdef class TimeBatcher(NodeRunner):
    """A `window` of -1 closes only on a flag. An `axis` of -1 stacks along a new one."""

    cdef int64_t window
    cdef int axis
    cdef bint drop_remainder
    cdef list held
    cdef uint64_t start, end
    cdef df_header header  # of the last message received

    def __init__(self, name, *, window, axis, drop_remainder):
        super().__init__(name, 1)
        self.window, self.axis, self.drop_remainder = window, axis, drop_remainder
        self.held = []

    cdef int run(self, Job* job) except -1:
        try:
            if job.reason == FLUSH:
                self.header.flow_flags |= job.inputs.header.flow_flags & (DF_FLAG_EOS | DF_FLAG_SEG)
                return self.close(job, False)
            return self.receive(job, job.inputs)
        finally:
            job.holds = DATA_HELD if self.held else NOTHING_HELD

    cdef int receive(self, Job* job, Token* token) except -1:
        cdef bint is_eos = token.header.flow_flags & DF_FLAG_EOS
        self.header = token.header
        if token.header.ret_code:
            self.held = []
            return self.forward(job, token, 0)
        value = read_value(job.core, token, &job.copied)
        if value is None and is_eos:
            return self.close(job, True) if self.held else self.forward(job, token, 0)
        problem = self.problem_with(value)
        if problem is not None:
            problem += f"; it and the {len(self.held)} held are discarded"
            self.held = []
            return self.reject(job, token, problem)
        if not self.held:
            self.start = token.header.start_time
        self.end = token.header.end_time
        self.held.append(value)
        if self.is_full() or token.header.flow_flags & (DF_FLAG_EOS | DF_FLAG_SEG):
            self.close(job, is_eos)
        return 0

    cdef str problem_with(self, object value):
        cdef uint64_t start = self.header.start_time, end = self.header.end_time
        cdef cnp.ndarray array = array_of(value)
        if array is None:
            return f"TimeBatch joins tensors, but this is {type(value).__name__}"
        if start > end:
            return f"it starts at {start}, after its end at {end}"
        if cnp.PyArray_SIZE(array) == 0:
            return "it has no elements"
        if self.axis >= cnp.PyArray_NDIM(array):
            return f"batch_dim is {self.axis}, but it has shape {np.shape(array)}"
        if self.held:
            if start < self.end:
                return f"it starts at {start}, before the previous one's end at {self.end}"
            start = self.start
        if self.window > 0 and end - start > <uint64_t>self.window:
            return f"it ends at {end}, past the window of {self.window} from {start}"
        return mismatch(value, self.held[0], self.axis) if self.held else None

    cdef inline bint is_full(self) noexcept:
        return self.window > 0 and self.end - self.start == <uint64_t>self.window

    cdef int close(self, Job* job, bint is_eos) except -1:
        cdef list held = self.held
        self.held = []
        self.header.start_time, self.header.end_time = self.start, self.end
        if not held:
            return 0
        if self.drop_remainder and self.window > 0 and not self.is_full():
            if is_eos:
                self.header.flow_flags = DF_FLAG_EOS
                emit_under(job, None, &self.header)
            return 0
        if self.axis < 0:
            batch = stack(held, len(held), None)
        else:
            batch = concatenate(held, self.axis)
        job.copied += batch.nbytes
        emit_under(job, batch, &self.header)
        return 0
