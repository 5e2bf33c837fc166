# The iterator of `graph.map`: pulls inputs, runs short nodes, and yields results in order.

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport int64_t

from dflow._core.engine cimport (
    FETCH, MAP, ON_ADMISSION, ON_IDLE, ON_RESULT, Core, Item, Stage, Stream, Wait, abandon_stream,
    begin_wait, cancel_stream, end_wait, first_in_order, is_idle, keep_waiting, leave, lock,
    open_stream, purge_stages, remove_item, run_own, settle,
)
from dflow._core.stages cimport ADMITTED, CLOSED, SECOND_STREAM, WAITING, Admission, Request
from dflow._core.system cimport NEVER

from dflow.errors import GraphError, logger

cdef object NOTHING = object()

# What the iterator must do next, outside the lock.
cdef enum Action:
    COLLECT
    PULL
    FINISH
    REFUSE
    STALL
    INTERRUPT


@cython.final
@cython.no_gc_clear
cdef class MapIterator:
    """Results in the order of `inputs`, an iterator of tuples, or of values for one input.

    `owner` is kept alive meanwhile. Closing or dropping the iterator cancels its work.
    """

    cdef Entrance entrance
    cdef object inputs, owner
    cdef object late_error  # from the inputs; raised after the results before it
    cdef tuple offered  # the last prepared input, which must not be dropped under the lock
    cdef Stream* stream
    cdef Request request
    cdef int64_t read_ahead, pulled, unread
    cdef bint single, returns_errors, skips_errors
    cdef bint exhausted, closed, busy
    cdef bint wants_input  # nothing of its own is in the graph, so it need not look before it pulls

    def __init__(
        self, Entrance entrance not None, inputs, *, str on_error, int64_t read_ahead, owner
    ):
        self.entrance, self.inputs, self.owner = entrance, inputs, owner
        self.single = entrance.source.width == 1
        self.returns_errors = on_error == "return"
        self.skips_errors = on_error == "skip"
        self.read_ahead = read_ahead
        self.request.state = ADMITTED

    def __dealloc__(self):
        self.release()

    def __iter__(self):
        return self

    @property
    def finished(self):
        """How many inputs have ended and been read, with or without a result."""
        return self.pulled - self.unread

    def close(self):
        """Cancel the work in flight. The iterator then yields nothing more."""
        if not self.entrance.scheduler.is_forked():
            self.enter()
            self.release()
            self.exit()

    cdef void release(self) noexcept:
        cdef Stream* stream = self.stream
        self.closed = True
        self.stream = NULL
        self.offered = None
        if stream != NULL and not self.entrance.scheduler.is_forked():
            lock(self.entrance.core)
            cancel_stream(self.entrance.core, stream)
            if stream.top.live or stream.refs > 1 + stream.transactions or (
                self.request.state == WAITING
            ):
                purge_stages(self.entrance.core)
            abandon_stream(self.entrance.core, stream)
            leave(self.entrance.core, True)

    cdef int enter(self) except -1:
        with cython.critical_section(self):
            was_busy, self.busy = self.busy, True
        if was_busy:
            raise ValueError("this map is already being advanced, by another thread or its input")
        return 0

    cdef inline void exit(self) noexcept:
        with cython.critical_section(self):
            self.busy = False

    def __next__(self):
        if self.closed:
            raise StopIteration
        self.entrance.scheduler.check_caller()
        self.enter()
        try:
            if self.closed:  # by another thread, just now
                raise StopIteration
            return self.next_result()
        except BaseException:
            self.release()
            self.inputs = self.owner = None
            raise
        finally:
            self.exit()

    cdef object next_result(self):
        cdef Core* core = self.entrance.core
        cdef bint is_error, is_empty
        cdef Item* item
        cdef Action action
        cdef Wait wait
        if self.wants_input:
            self.wants_input = False
            self.pull_and_lock()
        else:
            lock(core)
        if self.stream == NULL:
            self.open()
        self.stream.thread = PyThread_get_thread_ident()
        begin_wait(core, &wait, self.stream, ON_RESULT | ON_ADMISSION | ON_IDLE, NEVER)
        while True:
            action = self.next_action(&wait)
            self.unread = self.stream.transactions
            if action == COLLECT:
                item = first_in_order(self.stream)
                self.unread -= item.parent == &self.stream.top
                is_empty = self.unread == 0 and self.request.state == ADMITTED and not (
                    self.exhausted or core.agenda.ready or core.status.refusing
                )
                result = self.entrance.collect(item, &is_error)
                if not is_error or self.returns_errors:
                    self.wants_input = is_empty
                    return result
                if not self.skips_errors:
                    raise result
                logger().error("%s", result, exc_info=result.__cause__)
                lock(core)
                continue
            leave(core, False)
            if action != PULL:
                end_wait(&wait)
                raise self.last_word(action)
            self.pull_and_lock()

    cdef void open(self) noexcept:
        cdef Core* core = self.entrance.core
        cdef bint taken = self.entrance.exclusive and is_in_use(core)
        self.stream = open_stream(core, MAP)
        self.stream.keeps_markers = self.returns_errors
        self.stream.limit = max(self.read_ahead, core.feed.stream.limit)
        if core.status.refusing:
            self.request.state = CLOSED
        elif taken:
            self.request.state = SECOND_STREAM
        elif self.entrance.exclusive:
            core.ledger.solo = self.stream
            core.ledger.epoch += 1

    cdef Action next_action(self, Wait* wait) noexcept:
        """Work or wait, with the lock, until there is something to do without it."""
        cdef Core* core = self.entrance.core
        cdef Stream* stream = self.stream
        cdef Admission state
        cdef Item* item
        while wait.interrupt == NULL:
            if core.pool.cap == 0 and run_own(core, wait, False):
                continue
            item = first_in_order(stream)
            if item != NULL and item.live == 0 and not item.cut:
                if item.results.count:
                    return COLLECT
                remove_item(core, item)
                settle(core)
                continue
            state = self.request.state
            if stream.cancelled:
                if core.ledger.solo == stream and is_holding(core):  # its flush will never come
                    return REFUSE
                return FINISH if self.exhausted and item == NULL and state == ADMITTED else REFUSE
            if run_own(core, wait, False):
                continue
            if state == ADMITTED and not self.exhausted:
                if stream.transactions < self.read_ahead:
                    return PULL
            elif state != WAITING:  # no more input will come
                if item == NULL and state != ADMITTED:
                    return REFUSE
                if (is_idle(core) or is_spent(core, stream)) and flush_first(core, stream):
                    continue
                if item == NULL and not (core.ledger.solo == stream and is_holding(core)):
                    return FINISH
            if is_stalled(core, stream):
                return STALL
            keep_waiting(core, wait)
        return INTERRUPT

    cdef int pull_and_lock(self) except -1:
        """Offer the next input, if there is one. Unless it raises, it returns with the lock."""
        cdef Entrance entrance = self.entrance
        if self.offered is not None:
            self.offered = None
        try:
            values = next(self.inputs, NOTHING)
        except Exception as error:
            self.late_error, values = error, NOTHING
        if values is NOTHING:
            self.exhausted = True
            lock(entrance.core)
            return 0
        self.pulled += 1
        if self.single and entrance.takes_as_is(values):
            lock(entrance.core)
            entrance.add_input(&self.request, 0, values)
            entrance.offer(&self.request, self.stream, None)
        else:
            values = self.offered = entrance.prepare((values,) if self.single else values)
            lock(entrance.core)
            entrance.offer(&self.request, self.stream, values)
        return 0

    cdef object last_word(self, Action action):
        if action == REFUSE:
            return self.entrance.refusal(self.request.state)
        if action == STALL:
            return GraphError(f"this map can make no progress. {self.entrance.host.explain()}")
        error, self.late_error = self.late_error, None
        return StopIteration() if error is None else error


cdef bint is_holding(Core* core) noexcept nogil:
    cdef int i
    for i in range(core.graph.stage_count):
        if (<Stage>core.graph.stages[i]).is_holding():
            return True
    return False


cdef bint is_in_use(Core* core) noexcept nogil:
    """What is left of a cancelled stream does not count: the stages will start afresh."""
    cdef Stream* stream = core.ledger.streams.first
    while stream != NULL and (stream.cancelled or stream.top.live == 0):
        stream = stream.next
    return core.ledger.solo != NULL or stream != NULL or is_holding(core)


cdef bint is_spent(Core* core, Stream* stream) noexcept nogil:
    """Whether only a flush is left of the stream, so that work behind `latest` need not end."""
    cdef int i
    if core.ledger.solo != stream or stream.top.live:
        return False
    for i in range(core.graph.stage_count):
        if (<Stage>core.graph.stages[i]).ready and (<Stage>core.graph.stages[i]).is_holding():
            return False
    return is_holding(core)


cdef bint flush_first(Core* core, Stream* stream) noexcept nogil:
    """Release what the furthest stage upstream is holding back. False if none is."""
    cdef int i
    for i in range(core.graph.stage_count):
        if (<Stage>core.graph.stages[i]).flush(core.ledger.solo == stream):
            settle(core)
            return True
    return False


cdef bint is_stalled(Core* core, Stream* stream) noexcept nogil:
    """Whether nothing is going to move, and no other reader is in a position to change that."""
    cdef Stream* other = core.ledger.streams.first
    cdef bint clogged = core.agenda.held.count > 0
    cdef int i
    if not is_idle(core) or core.timers.earliest != NEVER or core.timers.timed_waits:
        return False
    for i in range(core.graph.stage_count):
        clogged = clogged or (<Stage>core.graph.stages[i]).was_full
    while other != NULL and clogged:
        if other != stream and other.top.live:
            if other.thread != stream.thread if other.holds_up else other.reader == FETCH:
                return False
        other = other.next
    return True
