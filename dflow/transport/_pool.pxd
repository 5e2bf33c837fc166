cimport cython

from dflow.transport._arena cimport Arena, Slot


@cython.final
cdef class Pool:
    cdef Arena* arena
    cdef object before_growing

    # A reference to a slot of `size` bytes or more, or NULL if shared memory has run out.
    cdef Slot* allocate(self, size_t size) except? NULL


@cython.final
cdef class Lease:
    cdef Slot* slot  # one reference; NULL if `data` is private memory, and owned
    cdef char* data
    cdef size_t size


# Takes over the reference to `slot`, even if it fails.
cdef Lease new_lease(Slot* slot, char* data, size_t size)
cdef Lease private_lease(size_t size)
