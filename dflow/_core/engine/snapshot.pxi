# Copies a graph's counters at one instant, for `stats` and `explain`.

from libc.stdint cimport int64_t
from libc.stdlib cimport free

from dflow._core.system cimport peek, zeroed


cdef enum:
    GRAPH_FIELDS = 7
    STAGE_FIELDS = 17


cdef tuple take_snapshot(Core* core, tuple all_stages):
    """Called without the lock."""
    cdef Stage stage
    cdef Py_ssize_t size = GRAPH_FIELDS + core.graph.outputs, i
    for stage in all_stages:
        size += STAGE_FIELDS + stage.inputs
    cdef int64_t* numbers = <int64_t*>zeroed(size * sizeof(int64_t))
    lock(core)
    copy_counters(core, numbers)
    unlock(core)
    try:
        flat = [numbers[i] for i in range(size)]
    finally:
        free(numbers)
    stages = []
    i = GRAPH_FIELDS + core.graph.outputs
    for stage in all_stages:
        size = i + STAGE_FIELDS
        stages.append((*flat[i:size], flat[size:size + stage.inputs]))
        i = size + stage.inputs
    return flat[:GRAPH_FIELDS], stages, flat[GRAPH_FIELDS:GRAPH_FIELDS + core.graph.outputs]


cdef void copy_counters(Core* core, int64_t* out) noexcept nogil:
    cdef Totals* totals = &core.totals
    cdef int i
    out[0], out[1], out[2], out[3] = totals.fed, totals.delivered, totals.skipped, totals.dropped
    out[4], out[5], out[6] = totals.failed, totals.cancelled, totals.in_flight
    out += GRAPH_FIELDS
    for i in range(core.graph.outputs):
        out[i] = core.feed.unread[i]
    out += core.graph.outputs
    for i in range(core.graph.stage_count):
        out = copy_stage(<Stage>core.graph.stages[i], out)


cdef int64_t* copy_stage(Stage stage, int64_t* out) noexcept nogil:
    cdef int port
    out[0], out[1], out[2], out[3] = stage.calls, stage.busy_ns, stage.queued, stage.max_queued
    out[4], out[5], out[6], out[7] = stage.dropped, stage.failed, stage.copied, stage.running_jobs()
    out[8], out[9] = stage.blocked_port(), stage.held
    out[10], out[11] = stage.is_holding(), stage.score >= SHORT_SCORE
    out[12], out[13] = peek(&stage.examined_ns), peek(&stage.cpu_ns)  # probes add without the lock
    out[14], out[15] = peek(&stage.gil_samples), peek(&stage.gil_holding)
    out[16] = peek(&stage.gil_excluded)
    for port in range(stage.inputs):
        out[STAGE_FIELDS + port] = stage.waiting(port)
    return out + STAGE_FIELDS + stage.inputs
