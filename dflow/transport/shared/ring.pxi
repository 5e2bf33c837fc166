# One side of a ring of bytes in shared memory. One thread uses it at a time.

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport int64_t
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap

from dflow.errors import LayoutError
from dflow.transport.shared.limits import can_spin

cdef enum:
    RING_CAPACITY = 2 << 20
    RING_PART = RING_CAPACITY // 4  # the receiver empties one part while the sender fills the next
    RING_WORTH_THE_GIL = 32 << 10

RING_BYTES = DF_BYTE_RING_HEAD + RING_CAPACITY


@cython.final
cdef class ByteRing:
    """Maps the RING_BYTES of `fd`, which stays the caller's."""

    cdef df_byte_ring ring
    cdef df_spinner spinner
    cdef void* memory

    def __cinit__(self, int fd, bint writes):
        cdef void* memory = mmap(NULL, RING_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
        if memory == MAP_FAILED:
            PyErr_SetFromErrno(OSError)
        self.memory = memory
        df_byte_ring_attach(&self.ring, memory, RING_CAPACITY, writes)
        self.spinner.may_spin = not writes and can_spin()

    def __dealloc__(self):
        if self.memory:
            munmap(self.memory, DF_BYTE_RING_HEAD + RING_CAPACITY)

    cdef df_byte_ring* _mapped(self) except NULL:
        if not self.memory:
            raise ValueError("the ring is closed")
        return &self.ring

    cpdef int64_t ready(self) except -1:
        """How many bytes could be moved now."""
        cdef int64_t count = df_byte_ring_ready(self._mapped())
        if count < 0:
            raise LayoutError("ring position", "the peer overwrote the pipe's shared memory")
        return count

    def move(self, buffer):
        """Copy some of `buffer` in or out. Gives the count, and whether to wake the peer."""
        cdef Py_buffer view
        cdef bint wake = False
        cdef int64_t count = min(self.ready(), <int64_t>RING_PART)
        PyObject_GetBuffer(buffer, &view, PyBUF_SIMPLE if self.ring.writes else PyBUF_WRITABLE)
        count = min(count, <int64_t>view.len)
        if count >= RING_WORTH_THE_GIL:
            with nogil:
                wake = df_byte_ring_move(&self.ring, <char*>view.buf, count)
        elif count:
            wake = df_byte_ring_move(&self.ring, <char*>view.buf, count)
        PyBuffer_Release(&view)
        return count, wake

    def peek(self, size_t size):
        """The receiver's next bytes, up to `size` of them, which stay in the ring."""
        cdef bytearray data = bytearray(min(<size_t>self.ready(), size))
        df_byte_ring_copy(&self.ring, data, len(data))
        return data

    def skip(self, size_t size):
        """Pass over bytes that `peek` gave. Gives whether to wake the peer."""
        return df_byte_ring_move(&self.ring, NULL, min(<size_t>self.ready(), size))

    def spin(self, size_t size):
        """Poll briefly until so many bytes are ready, if that has lately paid."""
        cdef df_byte_ring* ring = self._mapped()
        if df_byte_ring_ready(ring) < <int64_t>size:
            with nogil:
                df_byte_ring_spin(ring, &self.spinner, size)

    def ask_for_bell(self):
        df_byte_ring_ask_for_bell(self._mapped())

    def close(self):
        """Tell the peer, and unmap now: an error's traceback may keep this object for long."""
        df_byte_ring_close(self._mapped())
        munmap(self.memory, DF_BYTE_RING_HEAD + RING_CAPACITY)
        self.memory = NULL

    def peer_closed(self):
        return df_byte_ring_peer_closed(self._mapped())
