# The stage of a node in another process, to which small messages travel several at a time.

cimport cython
from libc.stdint cimport int64_t

from dflow._core.engine cimport Job, Token, set_unready
from dflow._core.system cimport df_now_ns


cdef enum:
    BUNDLE_NS = 50000000  # how long a bundle should take


@cython.final
cdef class BundleStage(RowsStage):
    """Its rows only travel together, and are run one by one.

    A job is a run of one stream's, in order: this instance's share of what waits, and about
    BUNDLE_NS of work. No row follows one that it need not wait for.
    """

    def __init__(self, *args, **keywords):
        super().__init__(*args, **keywords)
        self.size, self.calls_each_row = 1, True

    cdef void review(self) noexcept nogil:
        cdef int instance = self.find_turn()
        if instance < 0:
            set_unready(self)
        else:
            self.offer(instance, self.next_line.queued)

    cdef Job* begin(self) noexcept nogil:
        cdef Line* line = self.next_line
        cdef Rows rows = Rows(NULL, NULL, 0)
        cdef int64_t size = min(self.size, (line.queued - 1) // self.crew.alive + 1)
        self.take_row(line, line.waiting, &rows)
        while rows.count < size and may_follow(line.waiting, rows.last):
            self.take_row(line, line.waiting, &rows)
        self.calls += rows.count - 1
        cdef Job* job = self.start(&rows)
        job.now = df_now_ns()
        return job

    cdef void finish(self, Job* job) noexcept nogil:
        self.size = max(1, job.rows * <int64_t>BUNDLE_NS // (df_now_ns() - job.now + 1))
        RowsStage.finish(self, job)


cdef inline bint may_follow(Token* row, Token* last) noexcept nogil:
    if row.header.route_label != last.header.route_label:
        return False
    return last.caller.leads or last.caller == row.caller
