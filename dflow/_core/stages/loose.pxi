# The stage of a UDF, or of a function with `choice_output`: any number of results on each port, but
# usually one. A UDF is also called, with no input, when another has reported an exception.

cimport cython
from libc.stdint cimport uint64_t
from libc.stdlib cimport free

from dflow._core.engine cimport (
    INPUT, NOTICE, Caller, Job, Lane, Reason, Sleepers, Token, Tokens, blank_token, clone, discard,
    discard_doomed, is_cut_short, number, pop, send, touch, wake_first,
)
from dflow._core.system cimport list_append, zeroed


# What a message that is sent late needs to know of the call before it.
cdef struct LastInput:
    uint64_t transaction_id
    bint was_not_fed


cdef inline Tokens* backlogs_of(Line* line) noexcept nogil:
    """By port: the results that other ports have overtaken. They follow the line's struct."""
    return <Tokens*>(<ExpandingLine*>line + 1)


@cython.final
cdef class LooseStage(ExpandingStage):
    cdef Line* notified  # the line that notices come to
    cdef int* notices  # by instance
    cdef int notice_count
    cdef LastInput* last_inputs  # by instance
    cdef Sleepers late_senders  # that wait for room

    def __init__(self, *args, **keywords):
        super().__init__(*args, **keywords)
        self.pauses = False
        self.spare_lanes.size += self.outputs * sizeof(Tokens)
        self.notices = <int*>zeroed(self.crew.size * sizeof(int))
        self.last_inputs = <LastInput*>zeroed(self.crew.size * sizeof(LastInput))

    def __dealloc__(self):
        free(self.notices)
        free(self.last_inputs)

    cdef Job* start(self, Line* line, Reason reason) noexcept nogil:
        cdef Job* job = ExpandingStage.start(self, line, reason)
        if reason == INPUT:
            self.last_inputs[job.instance] = LastInput(job.header.transaction_id, not job.is_fed)
        self.wake_late_senders()
        return job

    cdef void advance(self, Lane* lane) noexcept nogil:
        ExpandingStage.advance(self, lane)
        self.wake_late_senders()

    cdef inline void wake_late_senders(self) noexcept nogil:
        while self.late_senders.count:
            wake_first(&self.late_senders)

    cdef bint send_results(self, Line* line, Token* token) noexcept nogil:
        """A UDF may fill one port before the next, so a full port must not hold up the others."""
        cdef Tokens* backlogs = backlogs_of(line)
        cdef Token* result
        cdef int port
        if self.has_sent_all(line) and self.send_all(line, &token.results):
            return True
        while token.results.first != NULL:
            result = pop(&token.results)
            list_append(&backlogs[result.port], result)
        line.blocked = 0
        for port in range(self.outputs - 1, -1, -1):
            self.send_all(line, &backlogs[port])
        return not line.blocked

    cdef bint has_sent_all(self, Line* line) noexcept nogil:
        cdef int port
        for port in range(self.outputs):
            if backlogs_of(line)[port].count:
                return False
        return True

    cdef void pass_marker(self, Token* marker) noexcept nogil:
        """In order, it stands for its value's result, so that a join downstream stays in step."""
        cdef Token* token
        cdef int port
        if not (self.in_order and marker.key):
            LineStage.pass_marker(self, marker)
            return
        for port in range(self.outputs):
            token = clone(self.core, marker)
            number(&self.outlets[port], token)
            send(self.core, &self.outlets[port], token)
        discard(self.core, marker)

    cdef void purge(self, Lane* lane, Caller* caller) noexcept nogil:
        cdef int port
        for port in range(self.outputs):
            discard_doomed(self.core, &backlogs_of(<Line*>lane)[port])
        LineStage.purge(self, lane, caller)

    # Notices

    cdef void notify(self, Lane* lane) noexcept nogil:
        cdef int i
        for i in range(self.crew.size):
            self.notices[i] += 1
        self.notice_count += self.crew.size
        self.notified = <Line*>lane
        touch(lane)

    cdef inline bint has_notice(self, Line* line) noexcept nogil:
        if self.notice_count == 0 or line != self.notified:
            return False
        return not is_cut_short(line.lane.stream) and started(line) < self.assured

    cdef bint has_work(self, Line* line) noexcept nogil:
        return self.has_notice(line) or ExpandingStage.has_work(self, line)

    cdef int instance_for(self, Line* line) noexcept nogil:
        cdef int i
        if self.has_notice(line):
            for i in range(self.crew.size):
                if self.notices[i] and self.is_free(i, False):
                    return i
        if self.notice_count and not ExpandingStage.has_work(self, line):
            return -1
        return NodeStage.instance_for(self, line)

    cdef Reason reason_for(self, Line* line, int instance) noexcept nogil:
        return NOTICE if self.has_notice(line) and self.notices[instance] else INPUT

    cdef Token* start_unasked(self, Line* line, Reason reason) noexcept nogil:
        cdef Token* token = blank_token(self.core, line.lane.stream.sender)
        cdef Token* after = line.tokens.last if line.waiting == NULL else line.waiting.prev
        self.notices[self.next_instance] -= 1
        self.notice_count -= 1
        self.stand(line, after, token, IN_A_JOB)
        return token
