# How a running job records its results. The job is its thread's own, so no lock is needed.

from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport uint64_t

cdef void grow_emissions(Job* job) noexcept nogil
cdef void retract(Job* job, int keep) noexcept
cdef void make_emissions_native(Job* job, uint64_t ports) noexcept


cdef inline Emission* emit_blank(Job* job, int port, Kind kind, int row) noexcept nogil:
    cdef Emission* emission
    if job.count == job.capacity:
        grow_emissions(job)
    emission = &job.emitted[job.count]
    job.count += 1
    emission.object = NULL
    emission.native = NULL
    emission.kind = kind
    emission.port = port
    emission.row = row
    emission.bytes = 0
    emission.wrapped = emission.shared = emission.has_header = False
    return emission


cdef inline Emission* emit(Job* job, int port, Kind kind, PyObject* borrowed, int row) noexcept:
    cdef Emission* emission = emit_blank(job, port, kind, row)
    if borrowed != NULL:
        Py_INCREF(<object>borrowed)
    emission.object = borrowed
    return emission
