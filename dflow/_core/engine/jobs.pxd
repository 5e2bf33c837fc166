# Where jobs come from, and how they start and complete. It needs Core.lock.

from libc.stdint cimport int64_t

from dflow._core.system cimport list_prepend, list_remove, zeroed


cdef enum:
    MOST_SPARE_JOBS = 256

cdef Job* start_job(Core* core, Stage stage, Role role) noexcept nogil
cdef int64_t complete_job(Job* job, int64_t ended) noexcept nogil
cdef void free_job(Job* job) noexcept nogil


cdef inline Job* take_job(Core* core) noexcept nogil:
    """A job that holds nothing, and has emitted and counted nothing. Its other fields are stale."""
    cdef Job* job = core.ledger.spare_jobs.first
    expect_locked(core)
    if job == NULL:
        job = <Job*>zeroed(sizeof(Job))
        job.core = core
    else:
        list_remove(&core.ledger.spare_jobs, job)
    return job


cdef inline void give_job(Job* job) noexcept nogil:
    """Its inputs are the stage's to dispose of."""
    cdef Core* core = job.core
    if job.context != NULL:
        throw_away(core, job.context)
    if job.generator != NULL:
        throw_away(core, job.generator)
    job.context = job.generator = NULL
    if core.ledger.spare_jobs.count < MOST_SPARE_JOBS:
        list_prepend(&core.ledger.spare_jobs, job)
    else:
        free_job(job)


cdef inline bint has_sifted(Stage stage) noexcept nogil:
    """Ask before `start_job`. If so, the stage may no longer be ready."""
    if not ((stage.is_slow or stage.max_age) and stage.sift()):
        return False
    settle(stage.core)
    wake_if_idle(stage.core)
    return True
