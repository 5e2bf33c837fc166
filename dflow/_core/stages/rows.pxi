# What the stages share whose jobs take several messages, called rows, which may run in any order.

from libc.stdint cimport int64_t

from dflow._core.engine cimport INPUT, Job, Stream, Token, give_job, lane_of, set_ready, touch


cdef struct Rows:
    Token* first
    Token* last
    int count


cdef class RowsStage(NodeStage):
    cdef int64_t size  # the most rows in a job

    def __init__(self, *args, **keywords):
        super().__init__(*args, routing="any", **keywords)
        self.mixes = True
        self.assured = 0

    cdef void offer(self, int instance, int64_t rows) noexcept nogil:
        """Announce a job that would be made from that many waiting rows.

        Only a caller that has them all may run it, since Ctrl-C there would fail every row.
        """
        cdef Line* line = self.next_line
        cdef bint is_alone = self.turns.count == 1 and (
            rows == 1 or not line.lane.stream.is_shared or has_one_waiter(line)
        )
        set_ready(self, instance, line.waiting.caller if is_alone else NULL)

    cdef bint sift(self) noexcept nogil:
        cdef int64_t rows = 1 if self.calls_each_row else self.size
        cdef Line* line = self.turns.first
        cdef Line* following
        cdef bint has_sifted = False
        while line != NULL:
            following = line.next
            has_sifted |= sift_line(self, line, rows, self.turns.count > 1)
            line = following
        return has_sifted

    cdef inline void take_row(self, Line* line, Token* token, Rows* rows) noexcept nogil:
        self.take(line, token)
        if rows.count:
            rows.last.next_row = token
        else:
            rows.first = token
        rows.last = token
        rows.count += 1

    cdef inline Line* line_of(self, Token* row) noexcept nogil:
        return <Line*>lane_of(self, row.caller.stream)

    cdef Job* start(self, Rows* rows) noexcept nogil:
        """The job for the rows that `begin` has taken."""
        cdef Job* job = self.new_job(self.line_of(rows.first), rows.first, INPUT)
        cdef Token* row = rows.first
        job.rows, job.kept, job.only_row = rows.count, NULL, NULL
        while row != NULL:
            self.count_turn(self.line_of(row))
            row = row.next_row
        self.review()
        return job

    cdef void update(self, Line* line) noexcept nogil:
        self.count_turn(line)
        self.review()

    cdef void count_turn(self, Line* line) noexcept nogil:
        self.set_turn(line, self.may_take_input(line))

    cdef void finish(self, Job* job) noexcept nogil:
        cdef Token* row = job.inputs
        cdef Token* following
        cdef Line* line
        cdef int start = 0, end, index
        self.release(job)
        for index in range(job.rows):
            following, line, end = row.next_row, self.line_of(row), start
            while end < job.count and job.emitted[end].row == index:
                end += 1
            touch(&line.lane)
            self.answer(line, row, &job.emitted[start], end - start)
            row, start = following, end
        job.count = 0
        give_job(job)


cdef inline bint has_one_waiter(Line* line) noexcept nogil:
    """Whether the shared stream serves one call, or one map, for certain."""
    cdef Stream* stream = line.lane.stream
    cdef int64_t calls = stream.callers.count - (stream.own != NULL)
    return calls == 1 or line.waiting.caller.waiter == stream.own
