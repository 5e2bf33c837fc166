# Sends to a Channel: on a thread that waits for room, or for a task that cannot.

cimport cython
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

from dflow._core.engine cimport (
    MOVING, ON_ADMISSION, Core, Status, Stream, Wait, begin_wait, end_wait, has_outlook,
    is_over_budget, keep_waiting, leave, lock, run_all, settle, throw_away, touch_stream, unlock,
)
from dflow._core.stages cimport (
    ADMITTED, BROKEN, CLOSED, SECOND_STREAM, SIDE, WAITING, WITHDRAWN, Request,
)
from dflow._core.system cimport deadline_after

from dflow.errors import GraphError, StreamEnded, logger


cdef enum:
    PATIENT_SLICES = 40  # after which a sender that only its own reading could help is told so


@cython.no_gc_clear
cdef class ChannelInput(ChannelLife):
    """A `sender` is a number as a `reader` is, or 0 for a source."""

    cdef int64_t sent
    cdef bint has_warned
    cdef bint feeds_back  # its on_result has sent to it
    cdef public unsigned long calling_back  # the thread or task that is in its on_result, or 0

    def send(self, tuple values not None, Route route=None):
        """For a source: wait for room. False if the stream takes no more."""
        return send_and_wait(self, values, route, None, 0, None)

    def offer(
        self, tuple values not None, listener, unsigned long sender=0, Route route=None, time=None
    ):
        """Never blocks. Gives as `send` does, or a Sending, which calls `listener` when it ends."""
        return send_or_queue(self, values, route, time, sender, listener)

    def lose_patience(self, unsigned long sender):
        """A send has waited long. If nobody but `sender` is known to read, try to mend that."""
        lock(self.core)
        lose_patience_and_unlock(self, sender)

    def refusal(self):
        """The error for a send that the stream did not take."""
        return refusal_to_send(self)


cdef inline object prepare_to_send(
    ChannelInput self, Request* request, tuple values, Route route, object time
):
    """Without the lock. Gives the values as `Entrance.prepare` does, or else a Parcel."""
    cdef bint records = self.recorder is not None
    if route is None and time is None and not records and len(values) == self.entrance.source.width:
        prepared = self.entrance.prepare(values)
        weigh_inputs(request, values)
        return prepared
    if route is None:
        route = self.routes.for_count[len(values)]
    return make_parcel(self.entrance, request, route, values, time, records)


cdef inline bint offer_to_stream(
    ChannelInput self, Request* request, object prepared, object context, unsigned long sender
) noexcept:
    """With the lock. False if the stream takes no more."""
    cdef bint is_side = type(prepared) is Parcel and (<Parcel>prepared).route.is_side
    if self.stream.is_ending and not (is_side and self.stream.awaits_sides):
        return False
    if self.stream.own.cancelled or self.core.status.refusing:
        return False
    self.feeds_back |= sender != 0 and sender == self.calling_back
    if self.stream.reads_itself != (self.feeds_back or 0 != sender == self.stream.thread):
        self.stream.reads_itself = not self.stream.reads_itself
        touch_stream(self.stream)
        settle(self.core)
    self.sent += not is_side
    request.place, request.messages = SIDE if is_side else self.sent, NULL
    if type(prepared) is Parcel:
        unpack_parcel(self.entrance, <Parcel>prepared, request)
        self.entrance.offer(request, self.stream.sender, None, context)
    else:
        self.entrance.offer(request, self.stream.sender, <tuple>prepared, context)
    if request.state == SECOND_STREAM:
        throw_away(self.core, request.messages)
    if request.state == WAITING:
        watch_for_stall(self)
    return True


cdef inline void withdraw_from_stream(ChannelInput self, Request* request) noexcept:
    if request.state == WAITING:
        self.sent -= request.place == self.sent
        self.entrance.source.withdraw(request, WITHDRAWN)
        settle(self.core)


cdef inline bint was_taken(ChannelInput self, Request* request) noexcept:
    """With the lock. One that an interrupt has discarded as it waited was."""
    if request.state == CLOSED:
        return self.stream.is_complete or not self.stream.own.cancelled
    return request.state == ADMITTED


cdef bint send_and_wait(
    ChannelInput self, tuple values, Route route, object time, unsigned long sender, object timeout
) except -1:
    """False if the stream takes no more."""
    cdef Core* core = self.core
    cdef Request request
    cdef Wait wait
    cdef int slices = 0
    self.entrance.scheduler.check_caller()
    prepared = prepare_to_send(self, &request, values, route, time)
    context = self.entrance.context()
    begin_wait(&wait, self.stream.own, ON_ADMISSION, deadline_after(timeout))
    lock(core)
    if not offer_to_stream(self, &request, prepared, context, sender):
        unlock(core)
        return False
    while request.state == WAITING:
        if not keep_waiting(core, &wait):
            withdraw_from_stream(self, &request)
        elif wait.slept_out and sender and timeout is None:
            wait.slept_out = False
            slices += 1
            if slices % PATIENT_SLICES == 0:
                lose_patience_in(self, &wait)
    if core.pool.cap == 0:
        run_all(core, &wait)
    cdef bint is_taken = was_taken(self, &request)
    leave(core, self.stream.own.listener != NULL)
    end_wait(&wait)
    if request.state == WITHDRAWN:
        raise self.entrance.host.timeout_error(
            f"stream {self.name!r} had no room within {timeout} s"
        )
    return is_taken


cdef void lose_patience_in(ChannelInput self, Wait* wait) noexcept:
    """The request is on this thread's stack, so an exception must wait until it is withdrawn."""
    try:
        lose_patience_and_unlock(self, PyThread_get_thread_ident())
    except BaseException as error:
        if wait.interrupt == NULL:
            Py_INCREF(error)
            wait.interrupt = <PyObject*>error
    lock(self.core)


cdef int lose_patience_and_unlock(ChannelInput self, unsigned long sender) except -1:
    """Exempt the stream from the budget, until another reads it. Failing that, say why."""
    cdef Stream* stream = self.stream
    cdef bint is_callback = sender == self.calling_back
    cdef bint is_alone = is_callback or stream.thread in (0, sender)
    cdef bint is_held = is_over_budget(self.core, stream)
    cdef bint is_stuck = (is_alone or is_held) and not has_outlook(stream, MOVING, False)
    if is_stuck and is_alone and is_held:
        stream.is_exempt, is_stuck = True, False
        touch_stream(stream)
    cdef bint warns = is_stuck and not self.has_warned
    self.has_warned |= warns
    leave(self.core, True)
    if is_stuck and is_callback:
        raise GraphError(
            f"the on_result of stream {self.name!r} sends to it while it is full, and would wait "
            "for itself; send from another thread or task, or with a timeout"
        )
    if warns:
        logger().warning(
            "stream %r has no room, and nobody else reads it; read on another thread or task, or "
            "give the inputs as sources. %s", self.name, self.entrance.host.explain(),
        )
    return 0


@cython.final
@cython.no_gc_clear
cdef class Sending:
    """A transaction that waits for room. Its request keeps it alive meanwhile."""

    cdef ChannelInput channel
    cdef Request request
    cdef object listener

    def __call__(self):
        self.listener()

    def withdraw(self):
        """Give up, and give None; or, if it has ended already, what `send` would."""
        cdef ChannelInput channel = self.channel
        lock(channel.core)
        withdraw_from_stream(channel, &self.request)
        cdef bint is_taken = was_taken(channel, &self.request)
        leave(channel.core, True)
        return None if self.request.state == WITHDRAWN else is_taken


cdef object send_or_queue(
    ChannelInput self, tuple values, Route route, object time, unsigned long sender, object listener
):
    cdef Sending sending = Sending.__new__(Sending)
    cdef bint is_taken = False
    if self.entrance.scheduler.is_forked():
        self.entrance.scheduler.check_caller()
    sending.channel, sending.listener = self, listener
    prepared = prepare_to_send(self, &sending.request, values, route, time)
    context = self.entrance.context()
    lock(self.core)
    if offer_to_stream(self, &sending.request, prepared, context, sender):
        if sending.request.state == WAITING:
            Py_INCREF(sending)
            sending.request.listener = <PyObject*>sending
            leave(self.core, True)
            return sending
        is_taken = sending.request.state == ADMITTED
    leave(self.core, True)
    return is_taken


cdef object refusal_to_send(ChannelInput self):
    lock(self.core)
    cdef bint is_closed = self.is_closed, is_ending = self.stream.is_ending
    cdef Status status = self.core.status
    unlock(self.core)
    if is_closed or (is_ending and not status.refusing):
        how = "been closed" if is_closed else "ended"
        return StreamEnded(f"stream {self.name!r} has {how}, and takes no more; open another")
    return self.entrance.refusal(CLOSED if status.refusing or not status.broken else BROKEN)
