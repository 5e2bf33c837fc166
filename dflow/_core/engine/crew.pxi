# The instances of a node, and what wakes an event loop that runs them.

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport uint64_t
from libc.stdlib cimport free
from posix.unistd cimport close

from dflow._core.system cimport list_append, zeroed


cdef extern from "<sys/eventfd.h>" nogil:
    enum: EFD_CLOEXEC, EFD_NONBLOCK
    int eventfd(unsigned int count, int flags)
    int eventfd_write(int descriptor, uint64_t value)


@cython.final
cdef class Doorbell:
    """Wakes a thread that waits for a file descriptor, as an event loop does."""

    def __cinit__(self):
        self.descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)
        if self.descriptor < 0:
            PyErr_SetFromErrno(OSError)

    def __dealloc__(self):
        if self.descriptor >= 0:
            close(self.descriptor)

    cdef void ring(self) noexcept nogil:
        self.is_rung = True
        if self.descriptor >= 0:
            eventfd_write(self.descriptor, 1)


@cython.final
@cython.no_gc_clear
cdef class Crew:
    """The instances of one node, which the stages of its functions share.

    With `pinned`, each instance runs only on a thread of its own. With a `doorbell`, all of them
    run on the thread that it wakes, and they are mere places, of which any is as good as another.
    """

    def __cinit__(self, int size, int functions, bint pinned, Doorbell doorbell=None):
        self.instances = <Instance*>zeroed(size * sizeof(Instance))
        self.stages = <void**>zeroed(functions * sizeof(void*))
        self.size = self.alive = self.present = size
        self.pinned, self.doorbell = pinned or doorbell is not None, doorbell
        for i in range(size):
            list_append(&self.resting, &self.instances[i])

    def __dealloc__(self):
        free(self.instances)
        free(self.stages)
