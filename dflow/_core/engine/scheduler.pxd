cimport cython


@cython.final
@cython.no_gc_clear
cdef class Scheduler:
    cdef Core core
    cdef tuple stages, readers
    cdef object spawn
    cdef unsigned long fork_depth

    cdef Caller* open_for_good(self, Reader reader, bint is_shared) except NULL
    cdef tuple snapshot_of(self, Stream* stream)
    cdef bint is_forked(self) noexcept
    cdef int check_caller(self) except -1


cdef bint is_within(Core* inner, Core* core) noexcept nogil
