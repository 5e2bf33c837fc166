# The stage that keeps each stream's object for a `per_stream` node, and tears it down.
#
# It has no edges. It shares the node's instances, so that an object ends where it has lived, and
# its job comes when the stream's end has left all the node's methods, or when they have no job left
# of a stream that was cancelled.

cimport cython

from dflow._core.engine cimport (
    FLUSH, VALUE, Caller, Crew, Entries, Job, Lane, Stage, Token, advance_lane, discard, give_job,
    is_cut_short, new_token, place_of_lane, set_ready, set_unready, throw_away, touch,
)
from dflow._core.system cimport clear_record, zeroed


@cython.final
cdef class TeardownStage(NodeStage):
    """`methods` are the node's other stages. With `binds`, an object stays with one instance."""

    def __init__(
        self, name, Crew crew not None, tuple runners, list methods not None, *, bint binds,
        bint gets_end,
    ):
        cdef NodeStage stage
        super().__init__(name, 0, crew, runners, depth=1, on_full="block", ahead=1, routing="any")
        self.spare_lanes.size = sizeof(ObjectLine)
        self.awaited = len(methods) if gets_end else 0
        for stage in methods:
            stage.teardown, stage.is_serial = <void*>self, True
        for stage in [self, *methods] if binds and crew.size > 1 else []:
            stage.by_home = <Entries*>zeroed((crew.size + 1) * sizeof(Entries))

    cdef bint is_due(self, Line* line) noexcept nogil:
        cdef Lane* method
        cdef int i
        if (<ObjectLine*>line).holder == NULL:
            return False
        if not (line.lane.is_ending or is_cut_short(line.lane.stream)):
            return False
        for i in range(self.crew.stage_count):
            method = place_of_lane(<Stage>self.crew.stages[i], line.lane.stream)[0]
            if method != NULL and (<Line*>method).jobs:
                return False
        return True

    cdef void advance(self, Lane* lane) noexcept nogil:
        cdef Line* line = <Line*>lane
        if line.home and self.crew.instances[line.home - 1].lost:
            self.move_home(lane.stream, 0)
        if (self.core.status.stopping or self.crew.alive == 0) and self.is_due(line):
            if lane.kept != NULL:  # nothing is left to run a job
                throw_away(self.core, lane.kept)
                lane.kept = NULL
            discard(self.core, self.last_token(line))
        self.update(line)

    cdef void purge(self, Lane* lane, Caller* caller) noexcept nogil:
        touch(lane)

    cdef bint wind_up(self, Lane* lane) noexcept nogil:
        return (<ObjectLine*>lane).holder == NULL and (<Line*>lane).jobs == 0

    cdef void update(self, Line* line) noexcept nogil:
        self.set_turn(line, self.is_due(line))
        self.review()

    cdef int instance_for(self, Line* line) noexcept nogil:
        return self.least_used(False)

    cdef void review(self) noexcept nogil:
        cdef int instance = self.find_turn() if self.turns.count else -1
        cdef Caller* holder
        if instance < 0:
            set_unready(self)
        else:
            holder = (<ObjectLine*>self.next_line).holder
            set_ready(self, instance, NULL if holder.cancelled else holder)

    cdef Token* last_token(self, Line* line) noexcept nogil:
        """An empty one, which takes over the hold on the stream."""
        cdef Token* token = new_token(self.core)
        token.caller, (<ObjectLine*>line).holder = (<ObjectLine*>line).holder, NULL
        token.kind, token.transaction, token.next_row = VALUE, 0, NULL
        clear_record(&token.header, sizeof(token.header))
        if line.home:
            self.move_home(line.lane.stream, 0)
        return token

    cdef Job* begin(self) noexcept nogil:
        cdef Line* line = self.next_line
        cdef Token* token = self.last_token(line)
        self.stand(line, NULL, token, IN_A_JOB)
        line.jobs += 1
        cdef Job* job = self.new_job(line, token, FLUSH)
        self.update(line)
        return job

    cdef void finish(self, Job* job) noexcept nogil:
        cdef Line* line = <Line*>job.lane
        self.release(job)
        line.jobs -= 1
        self.remove(line, job.inputs)
        give_job(job)
        advance_lane(&line.lane)
