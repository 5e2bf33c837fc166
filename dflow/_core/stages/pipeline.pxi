# The stage of a node in worker processes, which have several quick messages in flight.
#
# A round trip costs many times what a small function does. So a job sends one worker a run of a
# stream's waiting messages, its rows. Its price is that they wait behind each other, and so a job
# that takes too long gives up: it hands in the rows that have finished, gives back those that have
# not begun, and pauses with only the one in hand. A pool thread then waits for that one.
#
# A job on the caller's thread also pauses just after it has sent its rows, so that the caller can
# fetch more input while the worker runs them. When it resumes it takes that input too, and sends it
# before the caller turns to the results.

cimport cython
from libc.stdint cimport int64_t

from dflow._core.data cimport DF_FLAG_EOS
from dflow._core.engine cimport (
    INPUT, MOST_BALANCE_NS, RESUME, SAVING_NS, Caller, Instance, Job, Jobs, Lane, Stream, Token,
    advance_lane, coded_input, counts_of, give_job, is_doomed, is_narrowed, judge_anew, set_ready,
    set_unready, touch,
)
from dflow._core.system cimport df_ticks, list_append, list_prepend, list_remove
from dflow._core.tracing cimport is_tracing


cdef enum:
    PIPELINE_NS = 400000  # how long a job should take; well within the time after which it gives up
    TRIVIAL_NS = 2000  # for each row
    # A map's caller fetches more before it runs a job only if its input is unlikely to block:
    BRISK_NS = 50000  # it has followed the last job so soon,
    STEADY_ROWS = 32  # and so many have come
    LULL_NS = 2000000  # since the last wait as long as this


@cython.final
cdef class PipelineStage(RowsStage):
    """Its runner lowers `job.rows` to give back the last ones.

    To pause, it sets `job.more`, and `job.only_row` to the first row that has no results yet.
    """

    cdef Jobs paused  # each keeps its instance, and has its last row in `only_row`
    cdef int64_t ended  # in ticks: when a job last ended or paused
    cdef int64_t steady  # rows since the last lull
    cdef bint is_brisk

    def __init__(self, *args, **keywords):
        super().__init__(*args, **keywords)
        self.size, self.calls_each_row = 1, True
        self.assured = 1 if self.crew.size == 1 else 2 * self.crew.size

    cdef void accept(self, Lane* lane, int port, Token* token) noexcept nogil:
        cdef double gap_ns
        if (<Line*>lane).queued == 0 and self.size > 1:
            gap_ns = (df_ticks() - self.ended) * self.core.graph.tick_ns
            if gap_ns > LULL_NS:
                self.steady = 0
            # With replicas it does not wait for that: a slow row that it ran alone would idle them.
            self.is_brisk = gap_ns < BRISK_NS and (self.steady >= STEADY_ROWS or self.crew.size > 1)
        self.steady += 1
        LineStage.accept(self, lane, port, token)

    # What is ready

    cdef void review(self) noexcept nogil:
        cdef Job* job = self.paused.first
        if job != NULL:
            self.patient = True
            set_ready(self, job.instance, job.inputs.caller if job.rows > 1 else NULL)
            return
        cdef int instance = self.find_turn()
        if instance < 0:
            set_unready(self)
            return
        cdef Line* line = self.next_line
        cdef int64_t most = self.most_rows(line)
        cdef Caller* caller = line.waiting.caller
        self.patient = self.is_brisk and line.queued < min(most, self.depth)
        if most > 1 and line.queued > 1:
            if not may_lose_all(line):
                caller = NULL
            elif self.is_short and self.crew.size > 1 and not line.waiting.header.route_label:
                instance = self.last_used(instance)
        set_ready(self, instance, caller)

    cdef inline int64_t most_rows(self, Line* line) noexcept nogil:
        if is_tracing() or is_narrowed(self.core, line.lane.stream):
            return 1
        return max(1, min(self.size, self.ahead - line.unsent))

    cdef inline int last_used(self, int otherwise) noexcept nogil:
        """One worker keeps up with one caller, and the others may as well sleep."""
        cdef Instance* last = self.crew.resting.last
        cdef int instance = last - self.crew.instances
        return instance if self.is_free(instance, False) else otherwise

    cdef bint sift(self) noexcept nogil:
        return self.paused.count == 0 and NodeStage.sift(self)

    cdef double time_for(self, Lane* lane, double messages, bint waits) noexcept nogil:
        cdef int64_t lines = self.turns.count if waits else -1
        return time_in_line(self, <Line*>lane, messages, lines, self.size)

    # Jobs

    cdef Job* begin(self) noexcept nogil:
        if self.paused.count:
            return self.resume(self.paused.first)
        cdef Line* line = self.next_line
        cdef Rows rows = Rows(NULL, NULL, 0)
        cdef int64_t size = min(self.most_rows(line), line.queued)
        if not self.is_short:
            size = min(size, (line.queued - 1) // max(self.crew.alive, 1) + 1)
        self.take_row(line, line.waiting, &rows)
        if size > 1 and self.may_have_company(rows.first):
            self.take_more(line, &rows, size - 1)
        cdef Job* job = self.new_job(line, rows.first, INPUT)
        job.rows, job.only_row, job.now = rows.count, NULL, 0
        # A row counts once it is known to have begun. Taking it and starting the job count it now.
        self.calls += rows.count - 1
        self.count_rows(line.lane.stream, 1 - rows.count)
        self.update(line)
        return job

    cdef inline void take_more(self, Line* line, Rows* rows, int64_t count) noexcept nogil:
        while count and self.may_have_company(line.waiting):
            self.take_row(line, line.waiting, rows)
            count -= 1

    cdef inline bint may_have_company(self, Token* row) noexcept nogil:
        """Not one that may go past the function, or that belongs to a certain instance."""
        if row.header.flow_flags & DF_FLAG_EOS or coded_input(row) != NULL:
            return False
        return self.crew.size == 1 or not row.header.route_label

    cdef inline void count_rows(self, Stream* stream, int64_t count) noexcept nogil:
        self.calls += count
        self.messages += count
        counts_of(self, stream).calls += count
        counts_of(self, stream).messages += count

    cdef Job* resume(self, Job* job) noexcept nogil:
        cdef Line* line = <Line*>job.lane
        cdef Rows rows = Rows(job.inputs, job.only_row, job.rows)
        list_remove(&self.paused, job)
        job.reason, job.more, job.only_row = RESUME, False, NULL
        self.running += 1
        set_unready(self)
        if job.rows > 1 and self.may_go_on(job, line):
            self.take_more(line, &rows, min(self.most_rows(line), line.queued))
            self.messages -= rows.count - job.rows
            job.rows = rows.count
        self.update(line)
        return job

    cdef inline bint may_go_on(self, Job* job, Line* line) noexcept nogil:
        """Whether the job's caller has more input, and nobody else wants the instance."""
        if not (self.is_short and line.turn and self.turns.count == self.crew.stage_count == 1):
            return False
        if min(self.most_rows(line), line.queued) < 2 or not may_lose_all(line):
            return False
        return line.waiting.caller.waiter == job.inputs.caller.waiter

    cdef void finish(self, Job* job) noexcept nogil:
        cdef Line* line = <Line*>job.lane
        cdef Token* row = job.inputs
        cdef Token* first_out = job.only_row if job.more else NULL
        cdef Token* following
        cdef int answered = 0, start = 0, end
        self.ended = self.core.agenda.just_now
        job.now += self.ended - job.began  # in ticks: the time that its rows have taken so far
        if first_out == NULL:
            self.release(job)
        while answered < job.rows and row != first_out:
            following, end = row.next_row, start
            while end < job.count and job.emitted[end].row == answered:
                end += 1
            self.answer(line, row, &job.emitted[start], end - start)
            row, start, answered = following, end, answered + 1
        job.count = 0
        if answered:
            self.learn(answered, job.now * self.core.graph.tick_ns / answered)
            job.now = 0
        self.count_rows(line.lane.stream, answered - (first_out == NULL))
        if first_out == NULL:
            self.give_back(line, row)
            give_job(job)
        else:
            self.pause(job, first_out, job.rows - answered)
        advance_lane(&line.lane)

    cdef inline void learn(self, int rows, double each_ns) noexcept nogil:
        self.size = max(1, <int64_t>(PIPELINE_NS / (each_ns + 1)))
        # Handing such rows to another thread costs more than they do, however many there are.
        if rows > 1 and each_ns < TRIVIAL_NS and self.balance_ns < MOST_BALANCE_NS:
            self.balance_ns += rows * SAVING_NS
            judge_anew(self, 0)

    cdef void pause(self, Job* job, Token* first, int rows) noexcept nogil:
        cdef Token* last = first
        cdef int _row
        for _row in range(rows - 1):
            last = last.next_row
        self.give_back(<Line*>job.lane, last.next_row)
        last.next_row, job.only_row = NULL, last
        job.inputs, job.header, job.rows = first, &first.header, rows
        job.is_fed = first.caller.takes_codes
        self.running -= 1
        self.failed += job.failed
        self.copied += job.copied
        job.failed = job.copied = 0
        if rows > 1:
            list_append(&self.paused, job)
        else:
            list_prepend(&self.paused, job)
            self.size = 1
            self.sound_alarm(job.instance)
        if self.core.status.stopping:
            self.clear()

    cdef void give_back(self, Line* line, Token* row) noexcept nogil:
        """Make waiting values again of a row and those after it. They have kept their places."""
        cdef Token* following
        if row == NULL:
            return
        while row != NULL:
            following = row.next_row
            line.jobs -= 1
            if is_doomed(row):
                self.remove(line, row)
            else:
                row.phase = WAITING_VALUE
                line.queued += 1
                self.queued += 1
            row = following
        line.waiting = line.tokens.first
        while line.waiting != NULL and line.waiting.phase != WAITING_VALUE:
            line.waiting = line.waiting.next

    # Closing

    cdef void purge(self, Lane* lane, Caller* caller) noexcept nogil:
        if self.core.status.stopping:
            self.clear()
        LineStage.purge(self, lane, caller)

    cdef void clear(self) noexcept nogil:
        """No thread will come for the paused jobs."""
        cdef Job* job
        while self.paused.count:
            job = self.paused.first
            list_remove(&self.paused, job)
            self.running += 1
            self.release(job)
            self.give_back(<Line*>job.lane, job.inputs)
            touch(job.lane)
            give_job(job)


cdef inline bint may_lose_all(Line* line) noexcept nogil:
    """Whether Ctrl-C on the caller's thread, which fails every row, would cancel them anyway."""
    if line.waiting.caller.takes_codes or line.lane.stream.is_apart:
        return False
    return not line.lane.stream.is_shared or has_one_waiter(line)
