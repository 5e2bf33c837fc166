# Who is woken for a ready job. Unless it says otherwise, a function here needs Core.lock.


cdef enum:
    TICK_NS = 1000000  # how often the keeper looks for neglected work


cdef void rouse(Core* core, bint summoned) noexcept nogil
cdef bint needs_spare(Core* core) noexcept nogil
cdef void start_spare(Core* core) noexcept  # called without the lock
cdef void ask_for_ticks(Core* core) noexcept nogil
cdef void dispatch(Core* core, bint eager) noexcept nogil


cdef inline void leave(Core* core, bint eager) noexcept:
    """Release the lock for good, having arranged for what is ready to be run.

    With `eager` a worker comes at once; otherwise short jobs wait a tick for a caller to return.
    """
    settle(core)
    dispatch(core, eager)
    if trash_count(core):
        sweep(core)
    else:
        unlock(core)
