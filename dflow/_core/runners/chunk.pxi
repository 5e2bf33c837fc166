# Collects a stream's values, of any kind, into lists.

cimport cython

from dflow._core.data cimport DF_FLAG_EOS, DF_FLAG_SEG, df_header
from dflow._core.engine cimport DATA_HELD, FLUSH, INPUT, NOTHING_HELD, Job, Token


@cython.final
cdef class Chunker(NodeRunner):
    """A segment's last list may be short, or with `drop_last` is then discarded."""

    cdef Py_ssize_t size
    cdef bint drop_last
    cdef list held
    cdef df_header header  # of the last value received, less EOS and SEG

    def __init__(self, name, *, size, drop_last):
        super().__init__(name, 1)
        self.size, self.drop_last, self.held = size, drop_last, []

    cdef int run(self, Job* job) except -1:
        try:
            if job.reason == INPUT:
                self.receive(job, job.inputs)
            elif job.reason == FLUSH:
                self.end_segment(job, job.inputs.header.flow_flags & BOUNDARY)
        finally:
            job.holds = DATA_HELD if self.held else NOTHING_HELD
        return 0

    cdef int receive(self, Job* job, Token* token) except -1:
        cdef unsigned int flags = token.header.flow_flags & BOUNDARY
        value = None if token.header.ret_code else read_value(job.core, token, &job.copied)
        if value is None and flags == DF_FLAG_SEG and not token.header.ret_code:
            return self.end_segment(job, flags)
        if token.header.ret_code or (value is None and flags & DF_FLAG_EOS):
            if flags:
                self.end_segment(job, 0)
            return self.forward(job, token, 0)
        self.header = token.header
        self.header.flow_flags &= ~BOUNDARY
        self.held.append(value)
        if len(self.held) == self.size:
            self.send(job)
        return self.end_segment(job, flags) if flags else 0

    cdef int end_segment(self, Job* job, unsigned int flags) except -1:
        if self.held and not self.drop_last:
            self.send(job)
        if job.count:
            job.emitted[job.count - 1].header.flow_flags |= flags
        self.held = []
        return 0

    cdef int send(self, Job* job) except -1:
        values, self.held = self.held, []
        emit_under(job, values, &self.header)
        return 0
