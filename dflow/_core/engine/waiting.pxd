# How a caller waits. Unless it says otherwise, a function here is called with the GIL and
# Core.lock, and returns with both, though it may release either meanwhile.

from libc.stdint cimport int64_t

cdef void begin_wait(Wait* wait, Caller* caller, int wants, int64_t deadline) noexcept
cdef bint run_own(Core* core, Wait* wait, bint patient_too) noexcept
cdef bint keep_waiting(Core* core, Wait* wait) noexcept
cdef void run_all(Core* core, Wait* wait) noexcept
cdef int end_wait(Wait* wait) except -1  # called without the lock
