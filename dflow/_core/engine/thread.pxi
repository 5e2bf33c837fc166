# The job that each thread is in, as user code can ask about it.

from cpython.object cimport PyObject
from libc.string cimport memset

from dflow._core.data cimport FlowInfo, make_info


cdef extern from *:
    """
    static _Thread_local void *df_thread[2];
    """
    void* thread_storage "df_thread"


cdef Thread* this_thread() noexcept nogil:
    return <Thread*>thread_storage


def current_info():
    """Inside a node, a copy of the header of the message in hand. Elsewhere None."""
    cdef Job* job = this_thread().job
    return None if job == NULL or job.header == NULL else make_info(job.header)


def current_identity():
    """Inside a node, its (device id, instance id, instance count). Elsewhere None."""
    cdef Job* job = this_thread().job
    return None if job == NULL else <object>job.identity


def current_is_fed():
    """Whether the message in hand came through `feed`, rather than a call or a map."""
    cdef Job* job = this_thread().job
    return job != NULL and job.is_fed


def call_as(tuple identity, FlowInfo info, function, *args):
    """Call `function` as an instance would be: for constructors, and in other processes."""
    cdef Job job
    memset(&job, 0, sizeof(Job))
    job.outer = this_thread().job
    job.identity = <PyObject*>identity
    if info is not None:
        job.header = &info.header
    this_thread().job = &job
    try:
        return function(*args)
    finally:
        this_thread().job = job.outer
