# Where the engine tells the profiler what it does, and finds out what makes a long call long.

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t

from dflow._core.park cimport df_now_ns
from dflow._core.stage cimport Stage
from dflow._core.state cimport Job, Token
from dflow._core.trace cimport EventKind, is_tracing


cdef enum:
    EFFORT_STRIDE = 8  # with the profiler off, one long call in so many is examined


# One call. Lives on its thread's stack.
cdef struct Probe:
    Probe* prev
    Probe* next
    void* thread_state  # NULL if the call needs no GIL
    uint32_t stage
    bint traced, examined
    int64_t start, cpu, sleeps, delay, outer_place
    int64_t own  # its duration, less any wait for a CPU
    uint64_t samples, holding, excluded


cdef inline bint wants_probe(Stage stage, bint is_long) noexcept nogil:
    """Needs Core.lock."""
    return is_tracing() or (is_long and stage.calls % EFFORT_STRIDE == 1)


# Around a job, without Core.lock.
cdef void begin_probe(Probe* probe, Stage stage, Job* job) noexcept nogil
cdef int64_t end_probe(Probe* probe, Stage stage, Job* job) noexcept nogil  # gives its duration

# Around Python code, with the GIL.
cdef PyObject* enter_hook() noexcept
cdef void leave_hook(PyObject* hook) noexcept

# Only while tracing.
cdef void note(Stage stage, EventKind kind, Token* token, int64_t value) noexcept nogil
cdef void note_queued(Stage stage, Token* token) noexcept nogil
cdef void note_taken(Stage stage, int instance, Token* token, int64_t now) noexcept nogil
cdef void note_call(Stage stage, int instance, Token* token, int64_t start) noexcept nogil
cdef void note_gil_wait(int64_t since) noexcept nogil


cdef inline int64_t asking_for_gil() noexcept nogil:
    """The last thing in a `with nogil` block. Give the result to `got_gil` after it."""
    return df_now_ns() if is_tracing() else 0


cdef inline void got_gil(int64_t since) noexcept nogil:
    if since:
        note_gil_wait(since)
