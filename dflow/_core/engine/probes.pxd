# Where the engine tells the profiler what it does, and finds out what makes a long call long.

from libc.stdint cimport int64_t

from dflow._core.tracing cimport EventKind, Watch, is_tracing


cdef enum:
    EFFORT_STRIDE = 8  # with the profiler off, one long call in so many is examined


# One call. Lives on its thread's stack.
cdef struct Probe:
    Watch watch
    bint traced, examined
    int64_t start, cpu, sleeps, delay, outer_place
    int64_t own  # its duration, less any wait for a CPU


cdef inline bint wants_probe(Stage stage, Job* job) noexcept nogil:
    """Needs Core.lock."""
    return not job.relay and (is_tracing() or (job.is_long and stage.calls % EFFORT_STRIDE == 1))


# Around a job, without Core.lock.
cdef void begin_probe(Probe* probe, Stage stage, Job* job) noexcept nogil
cdef void end_probe(Probe* probe, Stage stage, Job* job) noexcept nogil

# Only while tracing.
cdef void note(Stage stage, EventKind kind, Token* token, int64_t value) noexcept nogil
cdef void note_queued(Stage stage, Token* token) noexcept nogil
cdef void note_taken(Stage stage, int instance, Token* token, int64_t now) noexcept nogil
cdef void note_call(Stage stage, int instance, Token* token, int64_t start) noexcept nogil
