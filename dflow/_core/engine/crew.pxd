# The instances of a node, and which of them can take a job. All of it needs Core.lock.

cimport cython
from libc.stdint cimport int64_t

from dflow._core.system cimport list_append, list_remove


cdef struct Instance:
    Instance* prev  # in Crew.resting
    Instance* next
    Sleepers idle  # its own thread, while that is asleep
    Job* job  # the one that is running, or NULL
    int64_t streams  # whose objects live in it
    bint lost
    bint away  # it is being replaced, and gets work only while all the others are too


cdef struct Instances:
    Instance* first
    Instance* last
    int64_t count


@cython.final
cdef class Doorbell:
    cdef int descriptor  # an eventfd; -1 once it is closed
    cdef bint is_rung  # its thread will look for jobs again, and need not be woken

    cdef void ring(self) noexcept nogil


@cython.final
cdef class Crew:
    cdef Instance* instances
    cdef Instances resting  # of several, those with no job; the one that has rested longest first
    cdef int size, alive
    cdef int present  # neither lost nor away
    cdef bint pinned
    cdef Doorbell doorbell  # or None
    cdef void** stages
    cdef int stage_count


cdef inline bint takes_work(Crew crew, Instance* instance) noexcept nogil:
    return not instance.lost and not (instance.away and crew.present)


cdef inline void occupy(Crew crew, Job* job) noexcept nogil:
    crew.instances[job.instance].job = job
    if crew.size > 1:
        list_remove(&crew.resting, &crew.instances[job.instance])


cdef inline void vacate(Crew crew, Job* job) noexcept nogil:
    crew.instances[job.instance].job = NULL
    if crew.size > 1:
        list_append(&crew.resting, &crew.instances[job.instance])


cdef inline void call_instance(Crew crew, int instance) noexcept nogil:
    """Wake the thread to which it is pinned."""
    if crew.doorbell is None:
        wake_first(&crew.instances[instance].idle)
    elif not crew.doorbell.is_rung:
        crew.doorbell.ring()
