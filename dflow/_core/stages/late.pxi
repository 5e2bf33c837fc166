# What a UDF's own thread sends while its function is in no call.
#
# No transaction is left to carry such a message, so it begins an item of its own in the feed's
# stream. It stands in the line as an input that has been answered, which keeps its order among the
# results of the calls before and after it.
#
# The thread then waits while the graph is full, but never while its instance has a job. That job
# may need a lock that the thread holds, and may be running on the thread that would fetch.

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

from dflow._core.data cimport FlowMsg
from dflow._core.engine cimport (
    Caller, Core, Job, Scheduler, Sleeper, Stage, Token, blank_token, charge, counts_of, derive,
    enlist, lane_of, leave, lock, may_grow, new_payload, touch, unlock, wait_for_reader,
)
from dflow._core.runners cimport unwrap, weigh
from dflow._core.system cimport df_futex_wait, list_append, list_remove

from dflow.errors import FLOW_FUNC_ERR_NOT_SUPPORT, FLOW_FUNC_STATUS_EXIT


cdef enum:
    LATE_SLICE_NS = 50000000  # how soon a thread that waits sees a job of another function


cdef bint has_fewer_unfetched(Stage stage, Token* token, int64_t most) noexcept nogil:
    """As `may_grow`, but short of the reader's own limit, at which `feed` would have to wait."""
    cdef int64_t limit = token.caller.limit
    token.caller.limit = most
    cdef bint has_room = may_grow(token, stage)
    token.caller.limit = limit
    return has_room


@cython.final
@cython.no_gc_clear
cdef class LateSender:
    """For one instance of a UDF's function. It keeps the scheduler alive, as a Puller does."""

    cdef Scheduler scheduler
    cdef LooseStage stage
    cdef int instance
    cdef int64_t most_unfetched

    def __cinit__(
        self, Scheduler scheduler not None, LooseStage stage not None, int instance,
        int64_t most_unfetched,
    ):
        self.scheduler, self.stage, self.most_unfetched = scheduler, stage, most_unfetched
        self.instance = range(stage.crew.size)[instance]

    def send(self, int port, FlowMsg msg not None):
        """Never blocks. Gives 0; 564002 unless the last input was fed; or 564004 after the end."""
        cdef LooseStage stage = self.stage
        cdef Core* core = stage.core
        cdef int64_t copied = 0
        if self.scheduler.is_forked():
            return FLOW_FUNC_STATUS_EXIT
        port = range(stage.outputs)[port]
        value = unwrap(msg, core.graph.by_value, &copied)
        cdef int64_t weight = weigh(value)
        lock(core)
        cdef LastInput last = stage.last_inputs[self.instance]
        cdef bint is_over = self.is_over()
        if is_over or last.was_not_fed:
            unlock(core)
            return FLOW_FUNC_STATUS_EXIT if is_over else FLOW_FUNC_ERR_NOT_SUPPORT
        cdef Line* line = <Line*>lane_of(stage, core.ledger.unprompted.stream)
        cdef Token* place = blank_token(core, core.ledger.unprompted)
        cdef Token* result = derive(core, place)
        Py_INCREF(value)
        result.payload = new_payload(core, <PyObject*>value)
        result.payload.wrapped = type(value) is FlowMsg
        charge(core, result.payload, line.lane.stream, weight)
        result.port, result.origin, result.header = port, stage.index, msg.header
        result.header.transaction_id = msg.header.transaction_id or last.transaction_id
        stage.copied += copied
        counts_of(stage, line.lane.stream).copied += copied
        stage.stand(line, self.token_to_follow(line), place, ANSWERED)
        place.instance = ~self.instance  # unlike that of any job's input
        list_append(&place.results, result)
        set_unsent(line, place, 1)
        touch(&line.lane)
        leave(core, True)  # no other thread may come by to free what an output has overwritten
        return 0

    def wait_for_room(self):
        """True once the thread may go on, or False if it has slept for a slice in vain."""
        cdef LooseStage stage = self.stage
        cdef Core* core = stage.core
        cdef Sleeper me
        me.woken = 1
        lock(core)
        cdef bint must_wait = self.must_wait(False)
        while must_wait and me.woken:
            enlist(&stage.late_senders, &me)
            unlock(core)
            with nogil:
                df_futex_wait(&me.woken, 0, LATE_SLICE_NS, False)
            lock(core)
            if not me.woken:
                list_remove(&stage.late_senders, &me)
            must_wait = self.must_wait(True)
        unlock(core)
        return not must_wait

    cdef bint must_wait(self, bint gives_way) noexcept nogil:
        """With `gives_way`, a call that waited for the same room has it first."""
        cdef Caller* feed = self.stage.core.ledger.unprompted
        cdef Line* line = <Line*>lane_of(self.stage, feed.stream)
        cdef Token coming
        if self.is_over() or self.stage.crew.instances[self.instance].job != NULL:
            return False
        coming.caller, coming.item = feed, &feed.top
        if not has_fewer_unfetched(self.stage, &coming, self.most_unfetched):
            wait_for_reader(&line.lane)
            return True
        if line.blocked or line.unsent > self.stage.depth:
            return True
        return gives_way and line.turn != 0 and self.stage.running == 0

    cdef inline bint is_over(self) noexcept nogil:
        return self.stage.core.status.refusing or self.stage.crew.instances[self.instance].lost

    cdef Token* token_to_follow(self, Line* line) noexcept nogil:
        """The last that has started, unless the instance's job has yet to enter the function.

        Such a job has sent nothing, and what it will send must come after this message.
        """
        cdef Job* job = self.stage.crew.instances[self.instance].job
        cdef Token* last = line.tokens.last if line.waiting == NULL else line.waiting.prev
        cdef Token* token = last
        if job == NULL or job.lane != &line.lane or job.count or job.inputs.results.count:
            return last
        while token != job.inputs:
            if token.phase == ANSWERED and token.instance == ~self.instance:
                return last
            token = token.prev
        return token.prev
