# What a node's code can ask about the job that it is in.

cimport cython
from cpython.contextvars cimport PyContextVar_New, PyContextVar_Set, get_value

from dflow._core.data cimport make_info

cdef object answerer_of_process = None
cdef object HANDLE = PyContextVar_New(b"dflow job", NULL)


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class JobHandle:
    """Leads the tasks that a coroutine starts to its job, for as long as that runs."""


cdef JobHandle leave_handle():
    """Put a new one in the current context."""
    cdef JobHandle handle = JobHandle.__new__(JobHandle)
    handle.thread = pthread_self()
    PyContextVar_Set(HANDLE, handle)
    return handle


cdef Job* current_job() except? NULL:
    if this_thread().job != NULL:
        return this_thread().job
    cdef JobHandle handle = get_value(HANDLE)
    return handle.job if handle is not None and handle.thread == pthread_self() else NULL


cdef inline object situation():
    if this_thread().situation == NULL:
        return answerer_of_process
    return <object>this_thread().situation


def answer_for_calls(answerer):
    """In a process that holds a remote instance: whom to ask inside `call_as`.

    It has `stream()`, `cancelled()`, and `infos()`, which gives None for one message.
    """
    global answerer_of_process
    answerer_of_process = answerer


def current_info():
    """Inside a node, a copy of the header of the message in hand. Elsewhere None."""
    cdef Job* job = current_job()
    return None if job == NULL or job.header == NULL else make_info(job.header)


def current_infos():
    """Inside a node, a copy of the header of each message of the batch in hand. Elsewhere []."""
    cdef Job* job = current_job()
    cdef Token* row
    infos = situation().infos() if is_far(job) else None
    if infos is not None:
        return list(infos)
    if job == NULL or not is_batch(job):
        return [] if job == NULL or job.header == NULL else [make_info(job.header)]
    infos, row = [], job.inputs
    while row != NULL:
        infos.append(make_info(&row.header))
        row = row.next_row
    return infos


def current_stream():
    """Inside a node, the name of the `graph.stream()` that it is working for.

    None for a call, a map or the feed, for a batch of several streams, and outside a node.
    """
    cdef Job* job = current_job()
    if is_far(job):
        return situation().stream()
    cdef Caller* caller = caller_of(job)
    if caller == NULL or caller.stream.name == NULL:
        return None
    cdef Token* row = job.inputs if is_batch(job) else NULL
    while row != NULL and row.caller.stream == caller.stream:
        row = row.next_row
    return <object>caller.stream.name if row == NULL else None


def cancelled():
    """Inside a node, whether nobody wants the results of this call any more. Elsewhere False."""
    cdef Job* job = current_job()
    cdef bint is_cancelled
    if is_far(job):
        return situation().cancelled()
    if job == NULL or job.core == NULL:
        return False
    lock_as_it_is(job.core)
    if is_batch(job):
        is_cancelled = serves_nobody(job)
    else:
        is_cancelled = caller_of(job) != NULL and is_forsaken(caller_of(job))
    unlock(job.core)
    return is_cancelled


def current_identity():
    """Inside a node, its (device id, instance id, instance count). Elsewhere None."""
    cdef Job* job = current_job()
    return None if job == NULL else <object>job.identity


def current_is_fed():
    """Whether the message in hand came through `feed`, rather than a call or a map."""
    cdef Job* job = current_job()
    return job != NULL and job.is_fed


def current_is_retry():
    """Whether the first message in hand has failed here before."""
    cdef Job* job = this_thread().job
    return job != NULL and job.inputs != NULL and is_retry(<Stage>job.stage, job.inputs)


cdef inline bint is_far(Job* job) noexcept:
    return job != NULL and job.core == NULL and situation() is not None


cdef inline bint is_batch(Job* job) noexcept nogil:
    return job.inputs != NULL and job.rows > 1 and job.only_row == NULL


cdef inline Caller* caller_of(Job* job) noexcept nogil:
    """That of the first message in hand, or NULL."""
    if job == NULL or job.inputs == NULL:
        return NULL if job == NULL else job.caller
    return job.inputs.caller if job.rows == 1 or job.only_row == NULL else job.only_row.caller
