# Copies a graph's counters at one instant, for `stats` and `explain`.

from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t
from libc.stdlib cimport free

from dflow._core.system cimport df_ticks, peek, zeroed


cdef enum:
    MOST_NAMES = 3


cdef tuple take_snapshot(Core* core, tuple stages, Stream* stream):
    """Called without the lock. Gives the totals, and a dict for each stage.

    They are the graph's, or else those of a `stream` that keeps counts.
    """
    cdef Stage stage
    cdef Py_ssize_t ports = 0
    for stage in stages:
        ports += stage.inputs
    cdef Report* reports = <Report*>zeroed(len(stages) * sizeof(Report))
    cdef int64_t* waiting = <int64_t*>zeroed(ports * sizeof(int64_t))
    lock(core)
    cdef Totals totals = core.totals if stream == NULL else stream.totals
    report_on_all(core, stream, reports, waiting)
    dispatch(core, False)
    unlock(core)
    try:
        states, ports = [], 0
        for stage in stages:
            state = <object>reports[stage.index]
            state["waiting"] = tuple([waiting[ports + port] for port in range(stage.inputs)])
            states.append(state)
            ports += stage.inputs
        return totals, states
    finally:
        free(reports)
        free(waiting)


cdef void report_on_all(
    Core* core, Stream* stream, Report* reports, int64_t* waiting
) noexcept nogil:
    cdef int i
    for i in range(core.graph.stage_count):
        (<Stage>core.graph.stages[i]).follow()
    settle(core)
    for i in range(core.graph.stage_count):
        if stream == NULL:
            report_on(<Stage>core.graph.stages[i], &reports[i], waiting)
        else:
            report_on_share(<Stage>core.graph.stages[i], stream, &reports[i], waiting)
        waiting += (<Stage>core.graph.stages[i]).inputs


cdef void report_on(Stage stage, Report* report, int64_t* waiting) noexcept nogil:
    cdef Entry* entry = stage.lanes.first
    cdef Lane* lane
    report.calls, report.busy_ns, report.running = stage.calls, stage.busy_ns, stage.running
    report.queued, report.max_queued = stage.queued, stage.max_queued
    report.dropped, report.failed, report.copied = stage.dropped, stage.failed, stage.copied
    report.is_short, report.blocked_port = stage.is_short, -1
    report.examined_ns = peek(&stage.examined_ns)  # probes add to these without the lock
    report.cpu_ns, report.gil_samples = peek(&stage.cpu_ns), peek(&stage.gil_samples)
    report.gil_holding, report.gil_excluded = peek(&stage.gil_holding), peek(&stage.gil_excluded)
    while entry != NULL:
        lane = <Lane*>entry.record
        report.waits_for_reader |= lane.held
        report.behind_paused |= stage.outlook(lane) == BEHIND_PAUSED
        stage.describe(lane, report, waiting)
        entry = entry.next
    if stage.running:
        report_on_jobs(stage, report)


cdef void report_on_share(
    Stage stage, Stream* stream, Report* report, int64_t* waiting
) noexcept nogil:
    cdef Counts* counts = counts_of(stage, stream)
    cdef Lane* lane = place_of_lane(stage, stream)[0]
    report.calls, report.busy_ns, report.copied = counts.calls, counts.busy_ns, counts.copied
    report.dropped, report.failed = counts.dropped, counts.failed
    report.max_queued = counts.max_queued
    if lane != NULL:
        stage.describe(lane, report, waiting)


cdef void report_on_jobs(Stage stage, Report* report) noexcept nogil:
    cdef int64_t now = df_ticks(), ticks
    cdef Job* job
    cdef int i
    for i in range(stage.crew.size):
        job = stage.crew.instances[i].job
        if job == NULL or job.stage != <void*>stage:
            continue
        ticks = now - (peek(&job.began) or now)
        report.oldest_ns = max(report.oldest_ns, <int64_t>(ticks * stage.core.graph.tick_ns))
        report.forsaken += serves_nobody(job)


cdef tuple find_full_streams(Core* core):
    """Called without the lock."""
    cdef PyObject* names[MOST_NAMES]
    cdef int64_t unread[MOST_NAMES]
    cdef int count = 0, i
    lock(core)
    cdef Stream* stream = core.ledger.streams.first
    while stream != NULL:
        if stream.name != NULL and stream.held.count and is_readable(stream):
            if count < MOST_NAMES:
                Py_INCREF(<object>stream.name)
                names[count], unread[count] = stream.name, stream.unread
            count += 1
        stream = stream.next
    leave(core, False)
    try:
        return count, [(<object>names[i], unread[i]) for i in range(min(count, MOST_NAMES))]
    finally:
        for i in range(min(count, MOST_NAMES)):
            Py_DECREF(<object>names[i])
