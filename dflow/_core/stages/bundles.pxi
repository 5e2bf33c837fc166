# The stage of a node in another process, to which small messages travel several at a time.

cimport cython
from libc.stdint cimport int64_t, uint64_t

from dflow._core.engine cimport VALUE, Job, Token, Tokens
from dflow._core.system cimport df_now_ns


cdef enum:
    BUNDLE_NS = 50000000  # how long a bundle should take


@cython.final
cdef class BundleStage(RowsStage):
    """Its rows only travel together, and are run one by one.

    A job is a run of them in the order of arrival: this instance's share of what waits, and about
    BUNDLE_NS of work.
    """

    def __init__(self, name, outputs, crew, runners, *, depth):
        super().__init__(name, outputs, crew, runners, depth, "block", "any")
        self.size = 1

    cdef Job* begin(self) noexcept nogil:
        cdef Token* token = self.oldest_value()
        cdef Token* following
        cdef Tokens rows = Tokens(NULL, NULL, 0)
        cdef uint64_t label = token.header.route_label
        cdef int64_t size = min(self.size, (self.queued - 1) // self.crew.alive + 1)
        while token != NULL and rows.count < size:
            following = token.next
            if token.kind == VALUE:
                if token.header.route_label != label:
                    break
                self.take_row(token, &rows)
            token = following
        self.calls += rows.count - 1
        cdef Job* job = self.start(&rows)
        job.now = df_now_ns()
        return job

    cdef void finish(self, Job* job) noexcept nogil:
        self.size = max(1, job.rows * <int64_t>BUNDLE_NS // (df_now_ns() - job.now + 1))
        RowsStage.finish(self, job)
