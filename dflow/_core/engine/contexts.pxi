# Chooses the context that a job runs in. It needs the GIL.


cdef inline bint enter_context(Job* job, Stage stage) noexcept:
    """True if `leave_context` must follow.

    An instance's own thread keeps its context, except from generators that take turns on it.
    """
    cdef Contexts contexts = job.core.graph.contexts
    cdef bint is_new = job.reason != RESUME and job.reason != ABORT
    job.written = NULL
    if contexts == THE_CALLERS_COPIED:
        if is_new and job.inputs.context != NULL:
            job.context = copy_of_context(job.inputs.context.object)
        swap_context(&job.context)
        return True
    if contexts == THE_THREADS or (job.role == PINNED and not job.lane.shares):
        return False
    if is_new and job.role == PINNED:
        job.context = copy_of_context(NULL)
    job.written = swap_context(&job.context)
    return True


cdef inline void leave_context(Job* job, Stage stage) noexcept:
    swap_context(&job.context)
    if job.core.graph.contexts == THE_CALLERS_COPIED and job.context != NULL and not stage.mixes:
        job.bequest = copy_of_context(job.context)
