# The two halves of a job that need Core.lock. Between them, anybody may run it, on any thread.

from libc.stdint cimport int64_t
from libc.stdlib cimport free


cdef Job* start_job(Core* core, Stage stage, Role role) noexcept nogil:
    """Claim the stage's ready job."""
    cdef Job* job = stage.begin()
    job.role = role
    job.is_long = not stage.is_short
    job.began = 0
    if core.ledger.counted:
        count_calls(stage, job)
    core.agenda.running += 1
    core.pool.working += role == POOL
    settle(core)
    if core.agenda.offered.count or core.agenda.watched.count or role != CALLING:
        dispatch(core, job.is_long or role == PINNED)
    return job


cdef int64_t complete_job(Job* job, int64_t ended) noexcept nogil:
    """Take over what it has emitted. `ended` is in ticks; gives how many nanoseconds it took."""
    cdef Core* core = job.core
    if job.relayed:
        (<Stage>job.stage).follow()
    cdef int64_t elapsed = record_time(<Stage>job.stage, ended - job.began)
    if job.is_long and not job.is_given_up:
        remember_time(<Stage>job.stage, elapsed)
    if core.ledger.counted:
        count_work(<Stage>job.stage, job, elapsed)
    if job.bequest != NULL:
        release_payload(core, job.inputs.context)
        job.inputs.context = new_payload(core, job.bequest)
        job.bequest = NULL
    core.agenda.running -= 1
    core.pool.working -= job.role == POOL
    core.agenda.just_now = ended
    (<Stage>job.stage).finish(job)
    settle(core)
    core.agenda.just_now = 0
    wake_if_idle(core)
    return elapsed


cdef void free_job(Job* job) noexcept nogil:
    free(job.emitted)
    free(job.credit)
    free(job)
