# What a UDF's own thread sends while its function is in no call.
#
# No transaction is left to carry such a message, so it begins an item of its own in the feed's
# stream. It stands in the line as an input that has been answered, which keeps its order among the
# results of the calls before and after it.

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

from dflow._core.data cimport FlowMsg
from dflow._core.engine cimport (
    Core, Job, Scheduler, Token, blank_token, charge, counts_of, derive, dispatch, lane_of, lock,
    new_payload, settle, touch, unlock,
)
from dflow._core.runners cimport unwrap, weigh
from dflow._core.system cimport list_append

from dflow.errors import FLOW_FUNC_ERR_NOT_SUPPORT, FLOW_FUNC_STATUS_EXIT


cdef enum:
    SENT_LATE = -1  # in place of a token's instance


@cython.final
@cython.no_gc_clear
cdef class LateSender:
    """For one instance of a UDF's function. It keeps the scheduler alive, as a Puller does."""

    cdef Scheduler scheduler
    cdef LooseStage stage
    cdef int instance

    def __cinit__(self, Scheduler scheduler not None, LooseStage stage not None, int instance):
        self.scheduler, self.stage = scheduler, stage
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
        cdef bint is_over = core.status.refusing or stage.crew.instances[self.instance].lost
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
        place.instance = SENT_LATE
        list_append(&place.results, result)
        set_unsent(line, place, 1)
        touch(&line.lane)
        settle(core)
        dispatch(core, True)
        unlock(core)
        return 0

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
            if token.phase == ANSWERED and token.instance == SENT_LATE:
                return last
            token = token.prev
        return token.prev
