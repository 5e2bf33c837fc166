# A cheap counter of time. include/df_ticks.h documents each call.

from libc.stdint cimport int64_t


cdef extern from "df_ticks.h" nogil:
    int64_t df_ticks()
    double df_measure_tick_ns()
