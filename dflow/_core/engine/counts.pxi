# Shares a job's counts among the streams that it serves.

from libc.stdint cimport int64_t, uint64_t

from dflow._core.system cimport zeroed


cdef void keep_counts(Core* core, Stream* stream) noexcept nogil:
    stream.counts = <Counts*>zeroed(core.graph.stage_count * sizeof(Counts))
    core.ledger.counted += 1


cdef void count_calls(Stage stage, Job* job) noexcept nogil:
    """A batch is one call for each stream that is in it."""
    cdef uint64_t met = next_serial(stage.core)
    cdef Token* row = job.inputs if job.reason == INPUT else NULL
    while row != NULL:
        if row.caller.stream.stamp != met or stage.calls_each_row:
            counts_of(stage, row.caller.stream).calls += 1
        counts_of(stage, row.caller.stream).messages += not is_retry(stage, row)
        row.caller.stream.stamp = met
        row = row.next_row


cdef void count_work(Stage stage, Job* job, int64_t elapsed) noexcept nogil:
    cdef Token* row = job.inputs
    cdef Counts* counts
    cdef int index, i = 0
    for index in range(job.rows):
        counts = counts_of(stage, row.caller.stream)
        counts.busy_ns += <double>elapsed / job.rows
        counts.copied += job.copied // job.rows
        while i < job.count and job.emitted[i].row < index:
            i += 1
        if job.rows == 1:
            counts.failed += job.failed
        elif i < job.count and job.emitted[i].row == index:  # one that is retried has nothing
            counts.failed += job.emitted[i].kind == ERROR
        row = row.next_row
