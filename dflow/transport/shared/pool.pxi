# The shared pool as Python objects: a handle on it, and leases of its memory.

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdint cimport uint64_t
from libc.stdlib cimport free
from posix.stdlib cimport posix_memalign


@cython.final
cdef class Pool:
    """Takes over `fd`. Leases stay valid after the pool is closed or collected.

    `before_growing()` is called when a request finds no free region, and may free some.
    """

    def __cinit__(self, int fd, uint64_t limit, bint borrows, before_growing=None):
        self.before_growing = before_growing
        self.arena = arena_open(fd, limit, borrows)
        if self.arena == NULL:
            raise MemoryError

    def __dealloc__(self):
        if self.arena:
            arena_close(self.arena)
            arena_forget(self.arena)

    cdef Region* allocate(self, size_t size) except? NULL:
        cdef Region* region = arena_reuse(self.arena, size)
        if region == NULL and self.before_growing is not None:
            self.before_growing()
            region = arena_reuse(self.arena, size)
        if region == NULL:
            with nogil:
                region = arena_commit(self.arena, size)
        return region

    def lease(self, size_t size, size_t align):
        """The allocator of `alloc_tensor`: a writable buffer, or None."""
        cdef Region* region = self.allocate(max(size, align)) if size else NULL
        return new_lease(region, region.data, size) if region else None

    def close(self):
        with nogil:
            arena_close(self.arena)

    def reclaim_inherited(self):
        """Reuse the regions that were live at a fork. Call when no forked child is left."""
        arena_reclaim_inherited(self.arena)

    def make_private(self):
        """Call in a forked child."""
        arena_make_private(self.arena)


@cython.final
cdef class Lease:
    """Writable bytes that stay put and are not reused for as long as this lives."""

    def __dealloc__(self):
        if self.region:
            region_release(self.region)
        else:
            free(self.data)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, False, flags)


cdef Lease new_lease(Region* region, char* data, size_t size):
    cdef Lease lease
    try:
        lease = Lease.__new__(Lease)
    except BaseException:
        region_release(region)
        raise
    lease.region, lease.data, lease.size = region, data, size
    return lease


cdef Lease private_lease(size_t size):
    cdef Lease lease = Lease.__new__(Lease)
    if posix_memalign(<void**>&lease.data, 64, size or 1):
        raise MemoryError(f"cannot allocate {size} bytes")
    lease.size = size
    return lease
