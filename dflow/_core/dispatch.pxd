# Who runs a ready job, and when. Unless it says otherwise, a function here is called with the GIL
# and Core.lock, and returns with both, though it may release either meanwhile.

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t

from dflow._core.park cimport df_mutex_lock, df_mutex_unlock
from dflow._core.stage cimport Stage, settle
from dflow._core.state cimport Core, Job, Stream


cdef enum:
    TICK_NS = 1000000  # how often the keeper looks for neglected work

# What kind of thread runs a job.
cdef enum Role:
    CALLER
    POOL
    PINNED


# One call's waiting. Start it with begin_wait, and end it with end_wait.
cdef struct Wait:
    Stream* stream
    int wants
    int64_t deadline
    bint helps
    bint has_run
    PyObject* interrupt  # owned: what Ctrl-C or a signal handler raised


cdef Core** pool_slot() noexcept nogil
cdef void rouse(Core* core, bint summoned) noexcept nogil
cdef bint needs_spare(Core* core) noexcept nogil
cdef void start_spare(Core* core) noexcept  # called without the lock
cdef void dispatch(Core* core, bint eager) noexcept nogil
cdef void sweep(Core* core) noexcept  # returns without the lock
cdef void execute(Core* core, Stage stage, Role role, Wait* wait) noexcept
cdef void execute_native(Core* core, Stage stage, Role role) noexcept nogil  # needs no GIL
cdef void publish(Job* job) noexcept nogil  # called without the lock

cdef void begin_wait(Core* core, Wait* wait, Stream* stream, int wants, int64_t deadline) noexcept
cdef bint run_own(Core* core, Wait* wait, bint patient_too) noexcept
cdef bint keep_waiting(Core* core, Wait* wait) noexcept
cdef void run_all(Core* core, Wait* wait) noexcept
cdef int end_wait(Wait* wait) except -1  # called without the lock

cdef int64_t deadline_after(object seconds) except -1  # needs no lock


cdef inline void lock(Core* core) noexcept nogil:
    df_mutex_lock(&core.lock)


cdef inline void unlock(Core* core) noexcept nogil:
    df_mutex_unlock(&core.lock)


cdef inline void leave(Core* core, bint eager) noexcept:
    """Release the lock for good, having arranged for what is ready to be run.

    With `eager` a worker comes at once; otherwise short jobs wait a tick for a caller to return.
    """
    settle(core)
    dispatch(core, eager)
    if core.trash != NULL:
        sweep(core)
    else:
        unlock(core)
