# A deadline is a reading of df_now_ns, or NEVER.

from libc.stdint cimport int64_t


cdef extern from "<stdint.h>":
    const int64_t NEVER "INT64_MAX"


cdef int64_t deadline_after(object seconds) except -1


cdef inline int64_t deadline_in(double seconds) noexcept nogil:
    """With a negative time, there is no limit."""
    return NEVER if seconds < 0 else df_now_ns() + <int64_t>(min(seconds, 1e9) * 1e9)
