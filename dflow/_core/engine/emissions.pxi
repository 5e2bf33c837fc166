# The rare paths of a job's results.

from cpython.ref cimport Py_XDECREF
from libc.stdint cimport uint64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from dflow._core.data cimport Msg, stands_for, try_native
from dflow._core.system cimport zeroed


cdef void grow_emissions(Job* job) noexcept nogil:
    cdef Emission* old = job.emitted
    job.capacity = max(4, 2 * job.capacity)
    job.emitted = <Emission*>zeroed(job.capacity * sizeof(Emission))
    if old != NULL:
        memcpy(job.emitted, old, job.count * sizeof(Emission))
        free(old)


cdef void retract(Job* job, int keep) noexcept:
    """Take back all but the first `keep` emissions."""
    while job.count > keep:
        job.count -= 1
        Py_XDECREF(job.emitted[job.count].object)


cdef void make_emissions_native(Job* job, uint64_t ports) noexcept:
    """Make native what was emitted on `ports`. What cannot be is left to its consumer."""
    cdef Emission* emission
    cdef Msg* msg
    cdef int i
    for i in range(job.count):
        emission = &job.emitted[i]
        if emission.kind == VALUE and emission.object != NULL and ports & output_bit(emission.port):
            emission.native = msg = try_native(<object>emission.object)
            if msg != NULL and stands_for(msg, <object>emission.object):
                Py_XDECREF(emission.object)
                emission.object = NULL
