# Copies a graph's counters at one instant, for `stats` and `explain`.

from libc.stdint cimport int64_t
from libc.stdlib cimport free

from dflow._core.system cimport df_ticks, peek, zeroed


cdef tuple take_snapshot(Core* core, tuple stages):
    """Called without the lock. Gives the totals, and a dict for each stage."""
    cdef Stage stage
    cdef Py_ssize_t ports = 0
    for stage in stages:
        ports += stage.inputs
    cdef Report* reports = <Report*>zeroed(len(stages) * sizeof(Report))
    cdef int64_t* waiting = <int64_t*>zeroed(ports * sizeof(int64_t))
    lock(core)
    cdef Totals totals = core.totals
    report_on_all(core, reports, waiting)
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


cdef void report_on_all(Core* core, Report* reports, int64_t* waiting) noexcept nogil:
    cdef int i
    for i in range(core.graph.stage_count):
        (<Stage>core.graph.stages[i]).follow()
    settle(core)
    for i in range(core.graph.stage_count):
        report_on(<Stage>core.graph.stages[i], &reports[i], waiting)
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


cdef void report_on_jobs(Stage stage, Report* report) noexcept nogil:
    cdef int64_t now = df_ticks(), ticks
    cdef Token* row
    cdef Job* job
    cdef int i
    for i in range(stage.crew.size):
        job = stage.crew.instances[i].job
        if job == NULL or job.stage != <void*>stage:
            continue
        ticks = now - (peek(&job.began) or now)
        report.oldest_ns = max(report.oldest_ns, <int64_t>(ticks * stage.core.graph.tick_ns))
        row = job.inputs
        while row != NULL and is_forsaken(row.caller):
            row = row.next_row
        report.forsaken += row == NULL
