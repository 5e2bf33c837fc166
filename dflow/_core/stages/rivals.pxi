# Keeps streams from each holding a generator's instance that the other needs.
#
# Where generators feed one join or one reader, a stream's paused generator may wait for its results
# from another. So a stream that has any of them open is sure of an instance at each, and a newcomer
# begins only when there is one to spare at each. While a newcomer waits, the others only catch up.

cimport cython
from libc.stdint cimport uint64_t
from libc.stdlib cimport free

from dflow._core.engine cimport Job, Stage, Stream, Token, is_retry, next_serial
from dflow._core.system cimport zeroed


@cython.final
@cython.no_gc_clear
cdef class Rivals:
    """Generators' stages with `instances` in all. With `zipped`, a join pairs some by arrival."""

    cdef void** stages
    cdef int count
    cdef Job** holders  # each stage's, one after another
    cdef int instances, seated
    cdef bint zipped

    def __cinit__(self, int instances, bint zipped):
        self.stages = <void**>zeroed(instances * sizeof(void*))
        self.holders = <Job**>zeroed(instances * sizeof(Job*))
        self.instances, self.zipped = instances, zipped

    def __dealloc__(self):
        free(self.stages)
        free(self.holders)

    cdef int seat(self, NodeStage stage) except -1:
        if self.seated + stage.crew.size > self.instances:
            raise ValueError("the rivals have more instances than was said")
        stage.holders = self.holders + self.seated
        stage.awaited_holders, stage.awaited_count = self.holders, self.instances
        self.stages[self.count] = <void*>stage
        self.count += 1
        self.seated += stage.crew.size
        return 0

    cdef bint is_safe(self, NodeStage stage, Line* line) noexcept nogil:
        """Whether every stream could still finish, if the line began a generator here."""
        if self.newest_open(line.lane.stream) == 0:
            return self.has_place_for_another()
        if line.jobs == 0 or self.spare_at(stage) > 0:
            return True
        return is_retry(stage, line.waiting) and count_owed(line, line.waiting) > 0

    cdef bint is_fair(self, Line* line) noexcept nogil:
        """Whether that would keep no newcomer waiting for longer than it must."""
        cdef uint64_t newest = self.newest_open(line.lane.stream)
        if newest == 0 or line.waiting.transaction <= newest:
            return True
        return not self.has_newcomer() or self.has_place_for_another()

    cdef uint64_t newest_open(self, Stream* stream) noexcept nogil:
        """The latest transaction for which the stream has a generator open, or 0."""
        cdef uint64_t newest = 0
        cdef int i
        for i in range(self.instances):
            if self.holders[i] != NULL and self.holders[i].lane.stream == stream:
                newest = max(newest, self.holders[i].inputs.transaction)
        return newest

    cdef bint has_newcomer(self) noexcept nogil:
        cdef Line* line
        cdef int i
        for i in range(self.count):
            line = (<NodeStage>self.stages[i]).turns.first
            while line != NULL:
                if not line.lane.shares and self.newest_open(line.lane.stream) == 0:
                    return True
                line = line.next
        return False

    cdef bint has_place_for_another(self) noexcept nogil:
        cdef int i
        for i in range(self.count):
            if (<Stage>self.stages[i]).crew.alive and self.spare_at(<Stage>self.stages[i]) <= 0:
                return False
        return True

    cdef int spare_at(self, Stage stage) noexcept nogil:
        """Its instances that are not held, less one for each stream that is open only elsewhere.

        A retry whose stream has a later generator open is owed the instance that it has left.
        """
        cdef uint64_t counted = next_serial(stage.core)
        cdef int spare = 0, i
        cdef Line* line
        for i in range(stage.crew.size):
            if stage.holders[i] == NULL:
                spare += not stage.crew.instances[i].lost
            elif stage.holders[i].lane.stream.stamp != counted:
                line = <Line*>stage.holders[i].lane
                line.lane.stream.stamp = counted
                spare -= count_owed(line, line.tokens.first) if stage.retries else 0
        for i in range(self.instances):
            if self.holders[i] != NULL and self.holders[i].lane.stream.stamp != counted:
                self.holders[i].lane.stream.stamp = counted
                spare -= 1
        return spare


cdef int count_owed(Line* line, Token* token) noexcept nogil:
    """The retries, from that token on, which stand ahead of an open generator."""
    cdef int owed = 0, met = 0
    while token != NULL and line.jobs:
        if token.phase == IN_A_JOB:
            owed = met
        elif token.phase == DELAYED or (token.phase == WAITING_VALUE and token.attempts):
            met += 1
        elif token.phase == WAITING_VALUE:  # nothing behind it has begun
            break
        token = token.next
    return owed
