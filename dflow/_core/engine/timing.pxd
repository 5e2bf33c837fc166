# Judges a stage short or long by the time that its jobs take. It needs Core.lock.
#
# Counting runs would not do: a cache is quick on most calls, and spends its time on the others. So
# each stage has a balance. A quick run adds what running it on its caller saves, and a slow run
# takes away all its time. The stage is short while the balance is not negative.

from libc.stdint cimport int64_t


cdef enum:
    QUICK_NS = 100000
    QUICK_WEIGHT = 4  # beside busy threads, runs wait for the GIL in proportion to their own time
    MOST_BALANCE_NS = 20000000  # so a garbage collection is forgiven
    LEAST_BALANCE_NS = -10000000  # so 500 quick runs in a row make any stage short

cdef void judge_anew(Stage stage, int64_t elapsed) noexcept nogil
cdef void remember_time(Stage stage, int64_t elapsed) noexcept nogil
cdef int64_t time_to_finish(Stage stage, Stream* stream, int64_t messages) noexcept nogil


cdef inline int64_t record_time(Stage stage, int64_t ticks) noexcept nogil:
    """Gives the run's time in nanoseconds."""
    cdef int64_t elapsed = max(0, <int64_t>(ticks * stage.core.graph.tick_ns))
    stage.busy_ns += elapsed
    if elapsed >= QUICK_NS or stage.balance_ns < MOST_BALANCE_NS:
        judge_anew(stage, elapsed)
    return elapsed
