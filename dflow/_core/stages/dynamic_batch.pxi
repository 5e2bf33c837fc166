# DynamicBatch's stage: chooses which waiting messages run together, from the streams in turn.

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free

from dflow._core.engine cimport (
    Job, Lane, Token, clock, counts_of, is_doomed, is_over_budget, is_retry, lock, next_serial,
    set_timer, set_unready, touch, unlock,
)
from dflow._core.system cimport NEVER, list_clear, list_prepend, list_remove, zeroed


# The batches that have run. Sizes are lengths, summed over rows.
cdef struct BatchTally:
    int64_t batches, rows
    double own_size, padded_size


cdef struct BatchLine:
    RoundLine in_rounds
    int64_t offered  # its share of BatchStage.offered
    bint is_hurried  # its values wait for no more, until none is left
    bint is_ripe  # it has its turn, and has waited enough


@cython.final
cdef class BatchStage(RowsStage):
    """Only messages of one signature, that is of the same types and shapes, share a batch.

    The inputs' `length_axes` are no part of the signature. With `converts`, lists become arrays.
    A `window` sorts by length in rounds: all that is waiting, up to that many, is cut into
    batches, and later arrivals wait for the next round. Every job has the first value of the line
    whose turn it is, so none starves. With `learns`, the limits come from the batches' times.
    """

    cdef int64_t window, patience
    cdef int64_t filled  # the rows that a batch is filled up to
    cdef int* length_axes
    cdef bint converts, sorts
    cdef int64_t offered  # the values of the lines that have a turn
    cdef int64_t longest  # of those, if a batch may wait and its cost is limited
    cdef int64_t ripe  # how many of those lines are
    cdef uint64_t batches  # the last number that sorting gave to one
    cdef uint64_t outdated  # those up to this number were cut for other limits
    cdef Limits limits, cut_for
    cdef Timings timings
    cdef BatchTally tally

    def __init__(
        self, *args, size, window, double seconds, tuple length_axes, converts, filled, max_cost,
        max_padding, bint learns, **keywords,
    ):
        super().__init__(*args, **keywords)
        self.spare_lanes.size = sizeof(BatchLine)
        self.size, self.window, self.filled, self.converts = size, window, filled, converts
        self.narrow_depth *= size
        self.patience = <int64_t>(seconds * 1e9)
        self.length_axes = <int*>zeroed(len(length_axes) * sizeof(int))
        for port, axis in enumerate(length_axes):
            self.length_axes[port] = axis
        learns_to_pad = learns and max(length_axes) >= 0
        self.sorts = window > 0 or learns_to_pad
        if max_cost is None:
            max_cost = FIRST_MOST_COST if learns_to_pad else INFINITY
        self.limits = self.cut_for = Limits(
            size, max_cost, 1 if max_padding is None else max_padding, INFINITY, learns
        )

    def __dealloc__(self):
        free(self.length_axes)

    def figures(self):
        lock(self.core)
        cdef BatchTally tally = self.tally
        cdef Limits limits = self.limits
        unlock(self.core)
        cdef bint has_learnt = limits.is_learnt and limits.overhead < INFINITY
        return {
            "batches": tally.batches,
            "rows": tally.rows,
            "own_size": tally.own_size,
            "padded_size": tally.padded_size,
            "learnt_cost": limits.cost if has_learnt else None,
        }

    cdef void accept(self, Lane* lane, int port, Token* token) noexcept nogil:
        token.batch, token.pause, token.order = 0, 0, next_serial(self.core)
        measure_set(token, self.length_axes, self.converts)
        if self.patience:
            self.longest = max(self.longest, token.length)
            token.arrived = clock(self.core)
            (<BatchLine*>lane).is_hurried |= is_boundary(token)
        LineStage.accept(self, lane, port, token)

    # When a batch is ready

    cdef void count_turn(self, Line* line) noexcept nogil:
        cdef BatchLine* own = <BatchLine*>line
        self.set_turn(line, self.may_take_input(line))
        self.offered -= own.offered
        self.ripe -= own.is_ripe
        own.is_hurried = own.is_hurried and line.queued
        own.offered = 0 if not line.turn else 1 if self.is_serial else line.queued
        own.is_ripe = line.turn and self.has_waited_enough(own)
        self.offered += own.offered
        self.ripe += own.is_ripe
        if self.patience and (own.is_ripe or not line.turn):
            set_timer(&line.lane, NEVER)

    cdef bint has_waited_enough(self, BatchLine* own) noexcept nogil:
        """If it has not, its timer is set."""
        cdef Line* line = <Line*>own
        cdef int64_t deadline = line.waiting.arrived + self.patience
        if self.patience == 0 or own.is_hurried or line.lane.is_ending or line.waiting.batch:
            return True
        if line.queued >= self.depth or is_over_budget(self.core, line.lane.stream):
            return True
        if line.lane.timer.wake_at != deadline and clock(self.core) >= deadline:
            return True
        set_timer(&line.lane, deadline)
        return False

    cdef inline bint has_full_batch(self) noexcept nogil:
        if self.offered >= self.size:
            return True
        return self.offered and not is_affordable(&self.limits, self.offered + 1, self.longest)

    cdef int instance_for(self, Line* line) noexcept nogil:
        if not self.has_full_batch() and not (<BatchLine*>line).is_ripe:
            return -1
        return NodeStage.instance_for(self, line)

    cdef void review(self) noexcept nogil:
        cdef int instance = self.find_turn() if self.ripe or self.has_full_batch() else -1
        if instance < 0:
            set_unready(self)
            return
        cdef int64_t wanted = min(max(self.size, self.window), self.depth)
        self.patient = not self.next_line.waiting.batch and self.offered < wanted
        self.offer(instance, self.offered)

    cdef double time_for(self, Lane* lane, double messages, bint waits) noexcept nogil:
        cdef int64_t lines = self.turns.count if waits else -1
        cdef double for_company = self.patience * min(messages, 1) if waits else 0
        return for_company + time_in_line(self, <Line*>lane, messages, lines, self.usual_size())

    cdef inline int64_t usual_size(self) noexcept nogil:
        """How many rows a job would take of a long queue."""
        cdef double length = max(1, self.tally.padded_size / max(self.tally.rows, 1))
        return <int64_t>max(1, min(<double>self.size, self.limits.cost / length))

    cdef void expire(self, Lane* lane, int64_t now) noexcept nogil:
        touch(lane)

    cdef bint hurry(self, Lane* lane) noexcept nogil:
        if (<BatchLine*>lane).is_ripe or not (<Line*>lane).turn:
            return False
        (<BatchLine*>lane).is_hurried = True
        touch(lane)
        return True

    # Filling it

    cdef Job* begin(self) noexcept nogil:
        cdef Token* head = self.next_line.waiting
        cdef Rows rows = Rows(NULL, NULL, 0)
        cdef bint is_alone = head.signature == ALONE or wants_trial(&self.timings)
        cdef int64_t size = 1 if is_alone else self.size, longest = 0, total = 0, length
        cdef Token* token
        cdef Round round
        if self.sorts and head.batch <= self.outdated:
            self.sort_round()
        self.open_round(&round, head.batch, head.signature)
        while rows.count < size:
            token = next_in_round(&round)
            if token == NULL:
                break
            length = max(longest, token.length)
            if not self.sorts:  # or else the batch has been cut to fit
                if not is_affordable(&self.limits, rows.count + 1, length):
                    break
                if not is_dense(&self.limits, rows.count + 1, length, total + token.length):
                    continue
            longest, total = length, total + token.length
            self.take_again(round.served, token, &rows)
        cdef Line* served = self.line_of(rows.last)
        while self.turns.count > 1 and self.turns.last != served:
            self.end_turn(self.turns.first)  # the next batch begins where this one stopped
        if self.patience and self.limits.cost < INFINITY:
            self.find_longest()
        return self.start(&rows)

    cdef inline void take_again(self, Line* line, Token* token, Rows* rows) noexcept nogil:
        """As `take_row`, but one that was given back has been counted already."""
        self.take_row(line, token, rows)
        if token.pause and not is_retry(self, token):
            self.messages -= 1
            counts_of(self, line.lane.stream).messages -= 1
        token.pause = 0

    cdef void find_longest(self) noexcept nogil:
        """Of those that are left. If they are more than a batch, it does not matter."""
        cdef Line* line = self.turns.first
        cdef Token* token
        cdef int64_t left = self.size
        self.longest = 0
        while line != NULL and left:
            token = line.waiting
            while token != NULL and left:
                if token.phase == WAITING_VALUE:
                    self.longest, left = max(self.longest, token.length), left - 1
                token = token.next
            line = line.next

    cdef void open_round(self, Round* round, uint64_t batch, uint64_t signature) noexcept nogil:
        list_remove(&self.turns, self.next_line)
        list_prepend(&self.turns, self.next_line)
        round.fresh, round.served = self.next_line, NULL
        round.batch, round.signature, round.is_serial = batch, signature, self.is_serial
        list_clear(&round.again)

    cdef void sort_round(self) noexcept nogil:
        """Cut a window's worth of the values that have no batch yet into batches."""
        cdef int64_t most = min(self.window or self.size, self.offered), count = 0, total = 0
        cdef Token** tokens = <Token**>zeroed(most * sizeof(Token*))
        cdef Round round
        self.open_round(&round, self.outdated, ANY_SIGNATURE)
        while count < most and not is_round_enough(&self.limits, count, total):
            tokens[count] = next_in_round(&round)
            if tokens[count] == NULL:
                break
            count, total = count + 1, total + tokens[count].length
        self.batches = cut_into_batches(tokens, count, &self.limits, self.batches)
        self.cut_for = self.limits
        free(tokens)

    # While it runs, and after

    cdef void publish(self, Job* job) noexcept nogil:
        """Put back in their queues the rows that the runner has marked with a `pause`."""
        cdef Token* row = job.inputs
        cdef Token* returned = NULL
        cdef Token* token
        cdef uint64_t counted = next_serial(self.core)  # the stamp of a stream that has a call
        while row != NULL:
            token, row.caller.stream.stamp = row.next_row, counted
            if token != NULL and token.pause:
                row.next_row, token.next_row, returned = token.next_row, returned, token
                job.rows -= 1
            else:
                row = token
        while returned != NULL:
            token, returned = returned, returned.next_row
            if token.caller.stream.stamp != counted:
                token.caller.stream.stamp = counted
                counts_of(self, token.caller.stream).calls -= 1
            self.put_back(self.line_of(token), token)
        self.sound_alarm(job.instance)  # only they may have been wanted

    cdef void put_back(self, Line* line, Token* token) noexcept nogil:
        line.jobs -= 1
        (<BatchLine*>line).is_hurried |= is_boundary(token)
        wait_again(self, line, token)
        if is_doomed(token):
            self.purge_token(line, token)
        self.update(line)

    cdef void finish(self, Job* job) noexcept nogil:
        if job.inputs.signature != ALONE:
            self.count_batch(job)
        RowsStage.finish(self, job)

    cdef void count_batch(self, Job* job) noexcept nogil:
        cdef Token* row = job.inputs
        cdef int64_t longest = 0, total = 0
        cdef double ns = (self.core.agenda.just_now - job.began) * self.core.graph.tick_ns
        while row != NULL:
            longest, total = max(longest, row.length), total + row.length
            row = row.next_row
        self.tally.rows += job.rows
        self.tally.own_size += total
        if job.only_row != NULL:  # the batch failed, and its rows were run alone
            self.tally.batches += job.rows
            self.tally.padded_size += max(1, self.filled) * total
            return
        self.tally.batches += 1
        self.tally.padded_size += max(job.rows, self.filled) * longest
        if self.limits.is_learnt and job.count and not (job.failed or job.is_given_up) and ns > 0:
            add_timing(&self.timings, job.rows, job.rows * max(longest, 1), ns)
            learn_limits(&self.limits, &self.timings)
            if are_far_apart(&self.limits, &self.cut_for):
                self.outdated = self.batches
