# Which jobs are timed. It needs Core.lock.

from dflow._core.tracing cimport is_tracing


cdef inline bint is_due_for_timing(Stage stage) noexcept nogil:
    return stage.score < TOP_SCORE or stage.untimed >= TIMING_STRIDE - 1 or is_tracing()
