# The running of one job. Unless it says otherwise, a function here is called with the GIL and
# Core.lock, and returns with both, though it releases the lock meanwhile.

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t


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


cdef void execute(Core* core, Stage stage, Role role, Wait* wait) noexcept
cdef void execute_native(Core* core, Stage stage, Role role) noexcept nogil  # needs no GIL
cdef void publish(Job* job) noexcept nogil  # called without the lock
