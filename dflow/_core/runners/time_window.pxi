# Collects a stream's values, of any kind, into lists by their time.

cimport cython
from libc.stdint cimport UINT64_MAX, uint64_t

from dflow._core.data cimport DF_FLAG_EOS, DF_FLAG_SEG, df_header
from dflow._core.engine cimport (
    DATA_HELD, DROPPED, FLUSH, INPUT, NOTHING_HELD, SEGMENT_HELD, Job, Token, emit_blank,
)

from bisect import bisect_left


@cython.final
cdef class TimeWindower(NodeRunner):
    """Spans of `length`, one every `hop` from a segment's first message. Empty ones give nothing.

    A span may have up to `most` values.
    """

    cdef uint64_t length, hop
    cdef Py_ssize_t most
    cdef bint has_begun
    cdef uint64_t start  # of the earliest span that has not been sent
    cdef uint64_t last  # the time of the last value
    cdef list held, times  # the values from `start` on
    cdef df_header header  # of the last value received, less EOS and SEG

    def __init__(self, name, *, length, hop, most):
        super().__init__(name, 1)
        self.length, self.hop, self.most = length, hop, most
        self.held, self.times = [], []

    cdef int run(self, Job* job) except -1:
        try:
            if job.reason == INPUT:
                self.receive(job, job.inputs)
            elif job.reason == FLUSH:
                self.end_segment(job, job.inputs.header.flow_flags & BOUNDARY)
        finally:
            job.holds = DATA_HELD if self.held else SEGMENT_HELD if self.has_begun else NOTHING_HELD
        return 0

    cdef int receive(self, Job* job, Token* token) except -1:
        cdef unsigned int flags = token.header.flow_flags & BOUNDARY
        cdef uint64_t time = token.header.start_time
        value = None if token.header.ret_code else read_value(job.core, token, &job.copied)
        if value is None and flags == DF_FLAG_SEG and not token.header.ret_code:
            return self.end_segment(job, flags)
        if token.header.ret_code or (value is None and flags & DF_FLAG_EOS):
            if flags:
                self.end_segment(job, 0)
            return self.forward(job, token, 0)
        if self.has_begun and time < self.last:
            if not flags:
                emit_blank(job, 0, DROPPED, 0)
                return 0
            self.end_segment(job, flags)  # and this is the first of the next
            flags = 0
        if not self.has_begun:
            self.has_begun, self.start = True, time
        self.last = time
        self.send_before(job, time)
        if len(self.held) == self.most:
            if flags:
                self.end_segment(job, 0)
            return self.reject(
                job, token,
                f"the span from {self.start} already has the limit of {self.most} values; "
                "give each message its time, or choose a shorter length",
            )
        self.header = token.header
        self.header.flow_flags &= ~BOUNDARY
        if time >= self.start:
            self.held.append(value)
            self.times.append(time)
        return self.end_segment(job, flags) if flags else 0

    cdef int send_before(self, Job* job, uint64_t time) except -1:
        """Send the spans that have ended by then, and move `start` to the first that has not."""
        while self.held and self.start <= time and time - self.start >= self.length:
            self.send(job)
        if self.start <= time and time - self.start >= self.length:
            self.start += (time - self.start - self.length) // self.hop * self.hop
            self.start = after(self.start, self.hop)
        return 0

    cdef int end_segment(self, Job* job, unsigned int flags) except -1:
        while self.held:
            self.send(job)
        if job.count:
            job.emitted[job.count - 1].header.flow_flags |= flags
        self.has_begun = False
        return 0

    cdef int send(self, Job* job) except -1:
        """All that is held lies in the span, since a later value would have ended it."""
        self.header.start_time, self.header.end_time = self.start, after(self.start, self.length)
        if self.hop < self.length:  # a value is in several lists
            values = [guard(job.core, value, &job.copied) for value in self.held]
        else:
            values = self.held.copy()
        emit_under(job, values, &self.header)
        gone = bisect_left(self.times, <object>self.start + <object>self.hop)
        del self.held[:gone], self.times[:gone]
        self.start = after(self.start, self.hop)
        return 0


cdef inline uint64_t after(uint64_t time, uint64_t span) noexcept:
    return time + min(span, UINT64_MAX - time)
