# The one reading of a user's `timeout`.

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from dflow.errors import OptionError


cdef double checked_seconds(object timeout) except -1:
    cdef double seconds
    try:
        seconds = timeout
    except TypeError:
        raise OptionError(f"timeout must be a number of seconds or None, not {timeout!r}") from None
    if not seconds >= 0:
        raise ValueError(f"timeout must be a non-negative number of seconds or None, not {timeout}")
    return seconds


cdef int64_t deadline_after(object seconds) except -1:
    return NEVER if seconds is None else deadline_in(checked_seconds(seconds))


@cython.final
cdef class Deadline:
    """The moment `timeout` seconds from now. With None it never comes."""

    cdef int64_t at_ns

    def __cinit__(self, timeout):
        self.at_ns = deadline_after(timeout)

    @staticmethod
    def in_milliseconds(timeout):
        """As CANN gives a timeout: a negative one never comes."""
        return Deadline(None if timeout < 0 else timeout / 1000)

    @property
    def moment(self):
        """By `time.monotonic`. Infinite if it never comes."""
        return INFINITY if self.at_ns == NEVER else self.at_ns * 1e-9

    def left(self):
        """The seconds until then: 0 once it has passed, and infinity if it never comes."""
        return INFINITY if self.at_ns == NEVER else max(0, self.at_ns - df_now_ns()) * 1e-9
