# The stage of a function that pulls messages from queues by itself, on a thread of its own.
#
# What it sends is counted towards the message that it took last, which stays in flight until the
# function takes or blocks for the next. A function that collects messages until none is waiting, or
# until a timeout, answers only after it has found nothing. So a message that has had no answer also
# outlasts a few such polls, or one timed wait.

cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free

from dflow._core.engine cimport (
    ERROR, ON_IDLE, Crew, Item, Job, Sleeper, Sleepers, Token, Tokens, blank_token, can_send,
    derive, discard, dispatch, enlist, is_idle, leave, lock, made_room, may_grow, new_payload, note,
    note_call, open_item, pop, release_item, send_everywhere, settle, strip, touch, trash_count,
    unlock, wait_for_reader, wake_callers, wake_first,
)
from dflow._core.system cimport NEVER, df_futex_wait, df_now_ns, expect, list_remove, zeroed
from dflow._core.tracing cimport FAILED, asking_for_gil, got_gil, is_tracing


cdef enum:
    POLLS = 8  # for each input


cdef struct PullState:
    Job job  # only so that the thread knows which node it is in
    Token* current
    int grace  # how many more times it may find nothing and still keep `current`
    int64_t since  # when it last became active
    int64_t traced_since  # when it began on the message in hand, or resumed; 0 if not traced
    bint active  # counted as running
    int blocked  # 1 + the output that has no room


@cython.final
cdef class PullStage(QueueStage):
    """Each instance's thread works it through a Puller."""

    cdef Tokens* queues
    cdef PullState* states
    cdef uint64_t* last_ids

    def __init__(self, name, inputs, outputs, *, int instances, depth, on_full):
        super().__init__(name, inputs, outputs, depth, on_full)
        self.crew = Crew(instances, 0, True)
        self.queues = <Tokens*>zeroed(self.inputs * sizeof(Tokens))
        self.states = <PullState*>zeroed(instances * sizeof(PullState))
        self.last_ids = <uint64_t*>zeroed(self.outputs * sizeof(uint64_t))

    def __dealloc__(self):
        free(self.queues)
        free(self.states)
        free(self.last_ids)

    # The scheduler's side

    cdef bint has_room(self, int port) noexcept nogil:
        return self.queues[port].count < self.depth or self.on_full != BLOCK

    cdef void accept(self, int port, Token* token) noexcept nogil:
        cdef int instance = self.instance_for(token)
        self.enqueue(&self.queues[port], token)
        if self.crew.alive:
            self.rouse(instance)
        else:
            touch(self)

    cdef void mark(self, int port, Token* token) noexcept nogil:
        token.key = 0
        send_everywhere(self, token)

    cdef void advance(self) noexcept nogil:
        cdef int i
        for i in range(self.crew.size):
            if self.states[i].blocked and self.crew.alive:
                self.rouse(i)
        for i in range(0 if self.crew.alive else self.inputs):
            while self.queues[i].first != NULL:
                self.count_out(1)
                made_room(self)
                self.fail_token(pop(&self.queues[i]), NULL, -1)

    cdef void purge(self) noexcept nogil:
        cdef int i
        for i in range(self.inputs):
            self.purge_queue(&self.queues[i])
        made_room(self)
        for i in range(self.crew.size):
            if self.crew.instances[i].idle.count:
                self.rouse(i)

    cdef void verify(self) noexcept nogil:
        cdef int64_t queued = 0
        cdef int port
        for port in range(self.inputs):
            queued += self.queues[port].count
        expect(queued == self.queued, b"a queue is miscounted")

    cdef int64_t waiting(self, int port) noexcept nogil:
        return self.queues[port].count

    cdef int blocked_port(self) noexcept nogil:
        cdef int i
        for i in range(self.crew.size):
            if self.states[i].blocked:
                return self.states[i].blocked - 1
        return -1

    cdef inline int instance_for(self, Token* token) noexcept nogil:
        return (token.header.transaction_id + token.header.route_label) % self.crew.size

    cdef void rouse(self, int instance) noexcept nogil:
        """It counts as running from now, so that the graph never looks idle before it has run."""
        if not self.states[instance].active:
            self.states[instance].active = True
            self.states[instance].since = df_now_ns()
            self.core.agenda.running += 1
            self.running += 1
        wake_first(&self.crew.instances[instance].idle)

    cdef void fail_token(self, Token* token, PyObject* owned, int code) noexcept nogil:
        strip(self.core, token)
        token.kind = ERROR
        token.origin = self.index
        token.header.ret_code = code
        token.payload = NULL if owned == NULL else new_payload(self.core, owned)
        self.failed += 1
        if is_tracing():
            note(self, FAILED, token, 1)
        self.mark(0, token)

    # The threads' side

    cdef void rest(self, int instance) noexcept nogil:
        cdef PullState* state = &self.states[instance]
        if state.active:
            state.active = False
            self.busy_ns += df_now_ns() - state.since
            self.core.agenda.running -= 1
            self.running -= 1
        settle(self.core)
        if is_idle(self.core):
            wake_callers(self.core, NULL, ON_IDLE)

    cdef void sleep(self, int instance, int64_t deadline) noexcept:
        """Return, with the lock, when something may have changed."""
        cdef Sleepers* idle = &self.crew.instances[instance].idle
        cdef Sleeper me
        if trash_count(self.core):
            leave(self.core, True)
            lock(self.core)
            return
        self.end_traced(&self.states[instance])
        enlist(idle, &me)
        self.core.timers.timed_waits += deadline != NEVER
        self.rest(instance)
        dispatch(self.core, True)
        unlock(self.core)
        cdef int64_t limit = -1 if deadline == NEVER else max(0, deadline - df_now_ns()), asked
        with nogil:
            df_futex_wait(&me.woken, 0, limit, False)
            asked = asking_for_gil()
        got_gil(asked)
        if asked and self.states[instance].current != NULL:
            self.states[instance].traced_since = df_now_ns()
        lock(self.core)
        if not me.woken:
            list_remove(idle, &me)
        self.core.timers.timed_waits -= deadline != NEVER
        self.rouse(instance)

    cdef inline bint is_closed(self) noexcept nogil:
        return self.core.feed.stream.cancelled or self.core.status.stopping or self.crew.alive == 0

    cdef void end_traced(self, PullState* state) noexcept nogil:
        """To the profiler, a call is the work on one message, without the waits for room."""
        if state.traced_since and is_tracing():
            note_call(self, state - self.states, state.current, state.traced_since)
        state.traced_since = 0

    cdef void let_go(self, PullState* state) noexcept nogil:
        self.end_traced(state)
        discard(self.core, state.current)
        state.current = NULL
        state.job.header = NULL
        state.grace = 0
        settle(self.core)

    cdef void found_nothing(self, PullState* state) noexcept nogil:
        if state.grace:
            state.grace -= 1
        else:
            self.let_go(state)

    cdef int64_t count_for(self, int instance, int port) noexcept nogil:
        cdef Token* token = self.queues[port].first
        cdef int64_t count = 0
        while token != NULL:
            count += self.instance_for(token) == instance
            token = token.next
        return count

    cdef Token* pop_for(self, int instance, int port) noexcept nogil:
        cdef Token* token = self.queues[port].first
        while token != NULL and self.instance_for(token) != instance:
            token = token.next
        if token == NULL:
            return NULL
        self.queued -= 1
        made_room(self)
        list_remove(&self.queues[port], token)
        return token

    cdef bint next_call(self, int instance) noexcept:
        lock(self.core)
        self.let_go(&self.states[instance])
        self.rouse(instance)
        cdef bint is_open = not self.is_closed()
        self.calls += is_open
        leave(self.core, True)
        return is_open

    cdef Token* place_for(self, PullState* state) noexcept nogil:
        cdef Token* token
        cdef Item* parent
        if state.current == NULL:
            token = blank_token(self.core)
        else:
            token = derive(self.core, state.current)
            parent = token.item
            if parent != NULL:
                token.item = open_item(self.core, parent)
                token.item.live = 1
                release_item(self.core, parent)
        token.origin = self.index
        return token

    cdef bint can_put(self, int port, Token* token) noexcept nogil:
        if not may_grow(self.core, token, self.reaches):
            wait_for_reader(self, token.stream)
            return False
        return can_send(&self.outlets[port])
