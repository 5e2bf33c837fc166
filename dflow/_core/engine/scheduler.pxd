cimport cython


@cython.final
@cython.no_gc_clear
cdef class Scheduler:
    cdef Core core
    cdef tuple stages
    cdef object spawn
    cdef unsigned long fork_depth

    cdef bint is_forked(self) noexcept
    cdef int check_caller(self) except -1
