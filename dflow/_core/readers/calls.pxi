# One transaction with one result: waited for, or left to a listener.

cimport cython
from cpython.ref cimport Py_INCREF, PyObject

from dflow._core.engine cimport (
    ON_ADMISSION, ON_RESULT, ONE_CALL, Core, Item, Job, Stream, Wait, abandon_stream, begin_wait,
    cancel_stream, end_wait, keep_waiting, leave, lock, open_stream, publish, purge_stages,
    release_stream, run_all, this_thread, unlock,
)
from dflow._core.stages cimport ADMITTED, WAITING, Admission, Request
from dflow._core.system cimport deadline_after


cdef inline Stream* open_call(Core* core) noexcept nogil:
    cdef Stream* stream = open_stream(core, ONE_CALL)
    stream.keeps_markers = True
    return stream


cdef inline bint is_pending(Request* request, Stream* stream) noexcept nogil:
    if stream.cancelled:
        return False
    return request.state == WAITING or (request.state == ADMITTED and stream.top.live)


cdef inline void cancel(Core* core, Stream* stream) noexcept nogil:
    cancel_stream(core, stream)
    purge_stages(core)


cdef object outcome(Entrance entrance, Request* request, Stream* stream, bint* is_error):
    """End a call that is no longer pending. Called with the lock, which it releases."""
    cdef Item* item = stream.top.children.first
    if item == NULL or item.live or item.cut:
        abandon_stream(entrance.core, stream)
        leave(entrance.core, False)
        is_error[0] = True
        return entrance.refusal(request.state)
    stream.abandoned = True  # the item now holds the last reference
    stream.refs -= 1
    return entrance.collect(item, is_error)


cpdef object call(Entrance entrance, tuple values, object timeout):
    """Run one transaction and return its result. Without a timeout, this thread helps."""
    return run_call(entrance, values, timeout, False)


def call_in_turn(Entrance entrance not None, tuple values not None):
    """As `call`, from a node that takes turns: its next job may begin once this one has queued."""
    cdef Job* job = this_thread().job
    return run_call(entrance, values, None, job != NULL and job.core != NULL)


cdef inline object run_call(Entrance entrance, tuple values, object timeout, bint ends_turn):
    cdef Core* core = entrance.core
    cdef Request request
    cdef Wait wait
    cdef bint is_error, in_time = True
    entrance.scheduler.check_caller()
    values = entrance.prepare(values)
    begin_wait(core, &wait, NULL, ON_RESULT | ON_ADMISSION, deadline_after(timeout))
    lock(core)
    wait.stream = open_call(core)
    entrance.offer(&request, wait.stream, values)
    if ends_turn:
        unlock(core)
        publish(this_thread().job)
        lock(core)
    while in_time and is_pending(&request, wait.stream):
        in_time = keep_waiting(core, &wait)
    if in_time:
        run_all(core, &wait)
    if in_time and wait.interrupt == NULL:
        result = outcome(entrance, &request, wait.stream, &is_error)
    else:
        result = give_up(entrance, &wait, timeout)
        is_error = True
    if not is_error:
        return result
    try:
        raise result
    finally:
        result = None


cdef object give_up(Entrance entrance, Wait* wait, object timeout):
    """Cancel a call that was interrupted or timed out. Releases the lock; returns the error."""
    cdef Core* core = entrance.core
    leave(core, True)
    try:
        end_wait(wait)
        return entrance.timeout_error(timeout)  # explained while it is still in the graph
    finally:
        lock(core)
        cancel(core, wait.stream)
        abandon_stream(core, wait.stream)
        leave(core, True)


@cython.final
@cython.no_gc_clear
cdef class Ticket:
    """A transaction whose end calls a listener, once, on whichever thread ends it."""

    cdef Entrance entrance
    cdef Stream* stream  # NULL before start and after the outcome is taken
    cdef Request request

    def __init__(self, Entrance entrance not None):
        self.entrance = entrance

    def __dealloc__(self):
        if self.stream != NULL and not self.entrance.scheduler.is_forked():
            lock(self.entrance.core)
            if is_pending(&self.request, self.stream):
                cancel(self.entrance.core, self.stream)
            abandon_stream(self.entrance.core, self.stream)
            leave(self.entrance.core, True)

    def start(self, tuple values not None, listener, timeout, bint blocks):
        """With `blocks`, wait until the graph has room; otherwise queue for it and return."""
        cdef Entrance entrance = self.entrance
        cdef Core* core = entrance.core
        cdef Wait wait
        cdef bint in_time = True
        entrance.scheduler.check_caller()
        values = entrance.prepare(values)
        begin_wait(core, &wait, NULL, ON_RESULT | ON_ADMISSION, deadline_after(timeout))
        lock(core)
        wait.stream = open_call(core)
        entrance.offer(&self.request, wait.stream, values)
        while in_time and blocks and self.request.state == WAITING:
            in_time = keep_waiting(core, &wait)
        if core.pool.cap == 0 and timeout is not None:  # no thread could time it out later
            while in_time and is_pending(&self.request, wait.stream):
                in_time = keep_waiting(core, &wait)
        if in_time:
            run_all(core, &wait)
        if not in_time or wait.interrupt != NULL:
            raise give_up(entrance, &wait, timeout)
        cdef Admission state = self.request.state
        if state != ADMITTED and state != WAITING:
            abandon_stream(core, wait.stream)
            leave(core, True)
            raise entrance.refusal(state)
        self.stream = wait.stream
        cdef bint pending = is_pending(&self.request, self.stream)
        if pending:
            Py_INCREF(listener)
            self.stream.listener = <PyObject*>listener
        leave(core, True)
        if not pending:
            listener()

    def make_way(self, timeout):
        """Wait for the end, if this thread's merely sleeping could keep it from coming.

        That is so for a pool's thread, which lends its place, and where there is no pool.
        """
        cdef Core* core = self.entrance.core
        cdef Wait wait
        if self.entrance.scheduler.is_forked():
            self.entrance.scheduler.check_caller()
        begin_wait(core, &wait, NULL, ON_RESULT, deadline_after(timeout))
        lock(core)
        if self.stream == NULL or (core.pool.cap and this_thread().pool == NULL):
            unlock(core)
            return
        wait.stream = self.stream
        wait.stream.refs += 1  # the listener may take the outcome meanwhile
        while is_pending(&self.request, wait.stream) and keep_waiting(core, &wait):
            pass
        release_stream(core, wait.stream)
        leave(core, True)
        end_wait(&wait)

    def cancel(self):
        """Remove the work that has not started. The listener is called if it has not been."""
        if self.entrance.scheduler.is_forked():
            return
        lock(self.entrance.core)
        if self.stream != NULL and is_pending(&self.request, self.stream):
            cancel(self.entrance.core, self.stream)
        leave(self.entrance.core, True)

    def outcome(self):
        """After the listener's call, and once: (result, None) or (None, exception)."""
        cdef bint is_error
        lock(self.entrance.core)
        cdef Stream* stream = self.stream
        if stream == NULL or is_pending(&self.request, stream):
            leave(self.entrance.core, False)
            raise RuntimeError("the transaction has not ended, or its outcome was taken")
        self.stream = NULL
        result = outcome(self.entrance, &self.request, stream, &is_error)
        return (None, result) if is_error else (result, None)
