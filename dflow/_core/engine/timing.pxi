# Judges a stage short or long by the time that its jobs take.

from libc.stdint cimport int64_t


cdef enum:
    SHORT_NS = 100000


cdef inline void record_time(Stage stage, int64_t elapsed) noexcept nogil:
    if elapsed < SHORT_NS:
        stage.busy_ns += elapsed * (stage.untimed + 1)
        stage.score = min(stage.score + 1, TOP_SCORE)
    else:
        stage.busy_ns += elapsed
        stage.score = max(stage.score - SHORT_SCORE, 0)
    stage.untimed = 0


cdef void record_run(
    void* stage, void* runner, Job* job, int64_t began, int64_t ended
) noexcept nogil:
    """Time the stage whose `runner` began the job, and each that it was relayed through."""
    cdef int _
    for _ in range(job.relayed):
        record_time(<Stage>stage, (<Runner>runner).relayed_at - began)
        began = (<Runner>runner).relayed_at
        stage, runner = (<Runner>runner).follower_stage, <void*>(<Runner>runner).follower
    record_time(<Stage>stage, ended - began)
