# Cuts a stream of chunks into windows along axis 0, whatever the sizes of the chunks.

cimport cython
cimport numpy as cnp
from libc.string cimport memcpy, memset

from dflow._core.data cimport DF_FLAG_EOS, DF_FLAG_SEG, df_header
from dflow._core.engine cimport (
    DATA_HELD, FLUSH, INPUT, NOTHING_HELD, RESUME, SEGMENT_HELD, Job, Token,
)

import numpy as np

from dflow._core.runners.sample_clock import SampleClock


cdef enum:
    BOUNDARY = DF_FLAG_EOS | DF_FLAG_SEG
    WINDOWS_PER_STEP = 8  # a long chunk pauses after so many, as a generator would


@cython.final
cdef class Windower(NodeRunner):
    """`tail` is "drop", "pad" or "keep". With a `rate`, each window's header spans its time."""

    cdef Py_ssize_t size, hop
    cdef str tail
    cdef object clock  # or None

    cdef object like  # an empty chunk of this segment's kind, or None between segments
    cdef cnp.ndarray window  # being filled
    cdef Py_ssize_t filled  # negative while samples between windows are to be passed over
    cdef Py_ssize_t repeated  # how many of those filled were in the last window too
    cdef Py_ssize_t sample_bytes
    cdef object mask  # of the window, once the segment has had a masked chunk; or None

    cdef cnp.ndarray chunk
    cdef object chunk_mask  # or None
    cdef Py_ssize_t used
    cdef df_header header  # of the last message received, less EOS and SEG

    def __init__(self, name, *, size, hop, tail, rate):
        super().__init__(name, 1)
        self.size, self.hop, self.tail = size, hop, tail
        self.clock = None if rate is None else SampleClock(rate, hop)

    cdef void reset(self) noexcept:
        self.like = self.window = self.mask = self.chunk = self.chunk_mask = None
        self.filled = self.repeated = 0
        if self.clock is not None:
            self.clock.reset()

    cdef int run(self, Job* job) except -1:
        if job.reason == INPUT:
            self.receive(job, job.inputs)
        elif job.reason == RESUME:
            self.cut(job)
        elif job.reason == FLUSH:
            self.end_segment(job, job.inputs.header.flow_flags & BOUNDARY)
        else:
            self.reset()
        if self.like is None:
            job.holds = NOTHING_HELD
        else:
            job.holds = DATA_HELD if self.filled > self.repeated else SEGMENT_HELD
        return 0

    cdef int receive(self, Job* job, Token* token) except -1:
        cdef unsigned int flags = token.header.flow_flags & BOUNDARY
        value = None if token.header.ret_code else read_value(job.core, token, &job.copied)
        if value is None and flags == DF_FLAG_SEG and not token.header.ret_code:
            return self.end_segment(job, flags)
        cdef cnp.ndarray chunk = array_of(value)
        problem = self.problem_with(value, chunk)
        if problem is not None:
            if flags:
                self.end_segment(job, 0)
            if token.header.ret_code or (value is None and flags):
                return self.forward(job, token, 0)
            return self.reject(job, token, problem)
        if self.like is None:
            self.start_segment(value, chunk)
        self.header = token.header
        self.header.flow_flags &= ~BOUNDARY
        self.take_mask(chunk)
        if not same_type(chunk, self.window):  # in byte order
            chunk = chunk.astype(self.window.dtype)
        self.chunk = cnp.PyArray_GETCONTIGUOUS(chunk)
        self.used = 0
        if self.clock is not None:
            self.clock.add_chunk(token.header.start_time, len(chunk))
        return self.cut(job)

    cdef str problem_with(self, object value, cnp.ndarray chunk):
        if chunk is None or cnp.PyArray_NDIM(chunk) == 0:
            kind = type(value).__name__ if chunk is None else "a scalar"
            return f"a window is cut from arrays, but this is {kind}"
        if self.like is not None:
            return mismatch(value, self.like, 0)
        if chunk.dtype.hasobject or chunk.dtype.kind in "UST":
            return f"a window is cut from numbers, not {chunk.dtype}"
        return None

    cdef int start_segment(self, object value, cnp.ndarray chunk) except -1:
        window = np.empty((self.size, *np.shape(chunk)[1:]), chunk.dtype)
        self.like = in_kind(window[:0].copy(), value, 0)
        self.window = window
        self.sample_bytes = window.nbytes // self.size
        return 0

    cdef int take_mask(self, cnp.ndarray chunk) except -1:
        if self.mask is None and is_masked(chunk):
            self.mask = np.ma.getmaskarray(self.window)
            self.like = with_mask(array_of(self.like), False, chunk)
        if self.mask is not None:
            self.chunk_mask = np.ma.getmaskarray(chunk)
        return 0

    cdef int cut(self, Job* job) except -1:
        """Copy the chunk's samples into windows, and emit those that fill."""
        cdef Py_ssize_t length = cnp.PyArray_DIM(self.chunk, 0), count
        cdef unsigned int flags = job.inputs.header.flow_flags & BOUNDARY
        while self.used < length:
            if job.count == WINDOWS_PER_STEP and length - self.used >= self.size - self.filled:
                job.more = True
                return 0
            count = min(length - self.used, (self.size if self.filled >= 0 else 0) - self.filled)
            if self.filled >= 0:
                memcpy(
                    cnp.PyArray_BYTES(self.window) + self.filled * self.sample_bytes,
                    cnp.PyArray_BYTES(self.chunk) + self.used * self.sample_bytes,
                    count * self.sample_bytes,
                )
            if self.filled >= 0 and self.mask is not None:
                self.mask[self.filled:][:count] = self.chunk_mask[self.used:][:count]
            self.used += count
            self.filled += count
            if self.filled == self.size:
                self.send_full(job)
        self.chunk = self.chunk_mask = None
        return self.end_segment(job, flags) if flags else 0

    cdef int send_full(self, Job* job) except -1:
        cdef cnp.ndarray full = self.window
        self.window = PyArray_NewLikeArray(full, cnp.NPY_CORDER, NULL, 0)
        self.filled = self.size - self.hop
        self.repeated = max(0, self.filled)
        if self.repeated:
            memcpy(
                cnp.PyArray_BYTES(self.window),
                cnp.PyArray_BYTES(full) + self.hop * self.sample_bytes,
                self.repeated * self.sample_bytes,
            )
        self.send(job, full)
        if self.mask is not None:
            overlap, self.mask = self.mask[self.hop:], np.zeros_like(self.mask)
            self.mask[:self.repeated] = overlap
        return 0

    cdef int end_segment(self, Job* job, unsigned int flags) except -1:
        """Send the tail if it has a sample that no window had, and flag the job's last window."""
        if self.filled > self.repeated and self.tail == "keep":
            self.send(job, self.window[:self.filled])
        elif self.filled > self.repeated and self.tail == "pad":
            memset(
                cnp.PyArray_BYTES(self.window) + self.filled * self.sample_bytes,
                0,
                (self.size - self.filled) * self.sample_bytes,
            )
            self.send(job, self.window)
        if job.count:
            job.emitted[job.count - 1].header.flow_flags |= flags
        self.reset()
        return 0

    cdef int send(self, Job* job, cnp.ndarray window) except -1:
        job.copied += cnp.PyArray_NBYTES(window)
        if self.clock is not None:
            self.header.start_time, self.header.end_time = self.clock.next_span(len(window))
        if self.mask is not None:
            window = with_mask(window, self.mask[:len(window)], self.like)
        emit_under(job, in_kind(window, self.like, 0), &self.header)
        return 0
