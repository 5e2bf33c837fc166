cimport cython


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class JobHandle:
    cdef Job* job  # or NULL
    cdef unsigned long thread  # the only one that may look at the job


cdef JobHandle leave_handle()
