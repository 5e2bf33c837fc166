# What the thread of a stream-input node's instance calls to take and send messages.

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t

from dflow._core.data cimport FlowMsg
from dflow._core.engine cimport (
    NO_INSTANCE_LEFT, Scheduler, Token, charge, clone, counts_of, discard, is_doomed, leave, lock,
    new_payload, note, number, send, this_thread, touch_all,
)
from dflow._core.runners cimport read_message, unwrap, weigh
from dflow._core.system cimport NEVER, deadline_after, df_now_ns
from dflow._core.tracing cimport COPIED, enter_hook, is_tracing, leave_hook

from dflow.errors import FLOW_FUNC_STATUS_EXIT, DfAbortException, logger


@cython.final
@cython.no_gc_clear
cdef class Puller:
    """One instance's side of a PullStage. Its other methods are for the function that it serves.

    It keeps the scheduler alive, since that thread, or user code, may outlast the graph.
    """

    cdef Scheduler scheduler
    cdef PullStage stage
    cdef int instance

    def __cinit__(self, Scheduler scheduler not None, PullStage stage not None, int instance):
        self.scheduler, self.stage = scheduler, stage
        self.instance = range(stage.crew.size)[instance]

    def serve(self, tuple identity, function):
        """Call `function` over and over, until the graph closes or the node is lost."""
        cdef PullStage stage = self.stage
        cdef PullState* state = &stage.states[self.instance]
        state.job.core = stage.core
        state.job.stage = <void*>stage
        state.job.identity = <PyObject*>identity
        this_thread().job = &state.job
        try:
            while stage.next_call(self.instance):
                hook = enter_hook()
                try:
                    function()
                finally:
                    leave_hook(hook)
        finally:
            this_thread().job = NULL
            lock(stage.core)
            stage.let_go(state)
            state.has_taken, state.has_left = False, True
            stage.serve(state, NULL)
            stage.rest(self.instance)
            leave(stage.core, True)

    def take(self, int port, timeout):
        """The next message of an input, or None after `timeout` seconds."""
        cdef PullStage stage = self.stage
        cdef PullState* state = &stage.states[self.instance]
        cdef int64_t deadline = deadline_after(timeout), copied = 0
        port = range(stage.inputs)[port]
        lock(stage.core)
        cdef Token* token = stage.first_for(self.instance, port)
        if token == NULL and deadline != NEVER:
            stage.found_nothing(state)
        elif token == NULL:
            stage.let_go(state)
        token = stage.first_for(self.instance, port)  # letting go may have admitted one
        self.go_on_or_unlock_and_raise(token)
        while token == NULL and df_now_ns() < deadline:
            state.grace = 0
            stage.sleep(self.instance, deadline)
            token = stage.first_for(self.instance, port)
            self.go_on_or_unlock_and_raise(token)
        if token == NULL:
            leave(stage.core, True)
            return None
        stage.hold(state, port, token)
        token = clone(stage.core, token)  # another of the function's threads may take the next
        leave(stage.core, True)
        try:
            return read_message(stage.core, token, &copied)
        finally:
            lock(stage.core)
            discard(stage.core, token)
            leave(stage.core, True)

    def size(self, int port):
        """How many messages wait."""
        cdef PullStage stage = self.stage
        port = range(stage.inputs)[port]
        lock(stage.core)
        if stage.queued == 0:
            stage.found_nothing(&stage.states[self.instance])
        self.go_on_or_unlock_and_raise(NULL)
        cdef int64_t count = stage.count_for(self.instance, port)
        leave(stage.core, True)
        return count

    cdef int go_on_or_unlock_and_raise(self, Token* coming) except -1:
        """End the function's call if the graph is closing, or the stream that it serves changes."""
        cdef PullStage stage = self.stage
        cdef PullState* state = &stage.states[self.instance]
        if stage.is_closed():
            leave(stage.core, True)
            raise DfAbortException("the graph is closing", FLOW_FUNC_STATUS_EXIT)
        if not stage.must_start_afresh(state, coming):
            if not state.has_taken and state.served != NULL and state.served.cancelled:
                stage.serve(state, NULL)
            return 0
        cdef bint may_lose = state.is_unanswered and not state.served.cancelled
        leave(stage.core, True)
        if may_lose:
            logger().warning(
                "node %r starts afresh for another stream, and forgets any fed data that it holds",
                stage.name,
            )
        raise DfAbortException("the stream has ended", FLOW_FUNC_STATUS_EXIT)

    def put(self, int port, FlowMsg msg not None):
        """Send on an output. Blocks while its consumers, or the graph's reader, have no room."""
        cdef PullStage stage = self.stage
        cdef PullState* state = &stage.states[self.instance]
        cdef int64_t copied = 0
        value = unwrap(msg, stage.core.graph.by_value, &copied)
        cdef int64_t weight = weigh(value)
        port = range(stage.outputs)[port]
        lock(stage.core)
        cdef Token* token = stage.place_for(state)
        while not (stage.is_closed() or is_doomed(token) or stage.can_put(port, token)):
            state.blocked = port + 1
            stage.sleep(self.instance, NEVER)
        state.blocked = state.grace = 0
        state.is_unanswered = False
        cdef bint is_closed = stage.is_closed()
        Py_INCREF(value)
        token.payload = new_payload(stage.core, <PyObject*>value)
        token.payload.wrapped = type(value) is FlowMsg
        charge(stage.core, token.payload, token.caller.stream, weight)
        token.header = msg.header
        if token.header.transaction_id == 0:
            stage.last_ids[port] += 1
            token.header.transaction_id = stage.last_ids[port]
        stage.copied += copied
        counts_of(stage, token.caller.stream).copied += copied
        if copied and is_tracing():
            note(stage, COPIED, token, copied)
        if is_closed:
            discard(stage.core, token)
        else:
            number(&stage.outlets[port], token)
            send(stage.core, &stage.outlets[port], token)
        if this_thread().job != &state.job and state.sleeping:
            stage.rest_if_all_sleep(self.instance)  # waking this helper made it count as running
        leave(stage.core, True)
        if is_closed:
            raise DfAbortException("the graph is closing", FLOW_FUNC_STATUS_EXIT)

    def fail(self, failure, int code, bint fatal):
        """Fail the message in hand. With `fatal`, or if there is none, the node is lost."""
        cdef PullStage stage = self.stage
        cdef PullState* state = &stage.states[self.instance]
        lock(stage.core)
        cdef Token* token = state.current
        state.current = NULL
        state.job.header = NULL
        fatal = fatal or token == NULL
        if token != NULL:
            Py_INCREF(failure)
            stage.fail_token(token, <PyObject*>failure, NO_INSTANCE_LEFT if fatal else code)
        if fatal:
            stage.crew.alive = 0
            stage.core.status.broken |= stage.reach_count != 0
            stage.rouse_sleepers()
            touch_all(stage)
        leave(stage.core, True)
        return fatal
