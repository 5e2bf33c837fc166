# The shared pool as Python objects: a handle on it, and leases of its memory.

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo
from libc.stdint cimport uint64_t
from libc.stdlib cimport free
from posix.stdlib cimport posix_memalign


@cython.final
cdef class Pool:
    """Takes over `fd`. Leases stay valid after the pool is closed or collected.

    `before_growing()` is called when a request finds no free slot, and may free some.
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

    cdef Slot* allocate(self, size_t size) except? NULL:
        cdef Slot* slot = arena_reuse(self.arena, size)
        if slot == NULL and self.before_growing is not None:
            self.before_growing()
            slot = arena_reuse(self.arena, size)
        if slot == NULL:
            with nogil:
                slot = arena_commit(self.arena, size)
        return slot

    def lease(self, size_t size, size_t align):
        """The allocator of `alloc_tensor`: a writable buffer, or None."""
        cdef Slot* slot = self.allocate(max(size, align)) if size else NULL
        return new_lease(slot, slot.data, size) if slot else None

    def close(self):
        with nogil:
            arena_close(self.arena)

    def reclaim_inherited(self):
        """Reuse the slots that were live at a fork. Call when no forked child is left."""
        arena_reclaim_inherited(self.arena)

    def make_private(self):
        """Call in a forked child."""
        arena_make_private(self.arena)


@cython.final
cdef class Lease:
    """Writable bytes that stay put and are not reused for as long as this lives."""

    def __dealloc__(self):
        if self.slot:
            slot_release(self.slot)
        else:
            free(self.data)

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, False, flags)


cdef Lease new_lease(Slot* slot, char* data, size_t size):
    cdef Lease lease
    try:
        lease = Lease.__new__(Lease)
    except BaseException:
        slot_release(slot)
        raise
    lease.slot, lease.data, lease.size = slot, data, size
    return lease


cdef Lease private_lease(size_t size):
    cdef Lease lease = Lease.__new__(Lease)
    if posix_memalign(<void**>&lease.data, 64, size or 1):
        raise MemoryError(f"cannot allocate {size} bytes")
    lease.size = size
    return lease
