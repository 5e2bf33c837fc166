# The one way to tell that a thing was made before a fork, whose threads stayed in the parent.

cimport cython


cdef extern from "<pthread.h>" nogil:
    int pthread_atfork(void* prepare, void* parent, void* child)


cdef void count_fork() noexcept nogil:
    global fork_depth
    fork_depth += 1


if pthread_atfork(NULL, NULL, <void*>count_fork):
    raise MemoryError("no memory left to watch for forks")


@cython.final
cdef class Origin:
    """Remembers the process that made it."""

    cdef unsigned long depth

    def __cinit__(self):
        self.depth = fork_depth

    @property
    def is_forked(self):
        """Whether this is a child that was forked since."""
        return self.depth != fork_depth
