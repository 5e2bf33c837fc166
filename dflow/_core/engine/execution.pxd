# The running of one job. Unless it says otherwise, a function here is called with the GIL and
# Core.lock, and returns with both, though it releases the lock meanwhile.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t


cdef enum:
    BREATH_NS = 500000  # of Python jobs, after which other threads and signals get a turn
    OVERHEAD_NS = 2000  # counted for each job on top of its own time


# One call's waiting. Start it with begin_wait, and end it with end_wait.
cdef struct Wait:
    Caller* caller  # or NULL, to wait for the graph to be idle
    int wants
    int64_t deadline
    bint helps
    bint has_run
    bint slept_out  # its last sleep was ended by time alone
    PyObject* interrupt  # owned: what Ctrl-C or a signal handler raised


cdef void execute(Core* core, Stage stage, Role role, Wait* wait) noexcept
cdef void fail_execution(Job* job, object error, Wait* wait) noexcept  # without the lock
cdef void end_execution(Job* job, int64_t ended, Wait* wait) noexcept
cdef void execute_native(Core* core, Stage stage, Role role) noexcept nogil  # needs no GIL
cdef void take_breath(Core* core, Role role, Wait* wait) noexcept
cdef void publish(Job* job) noexcept nogil  # called without the lock
