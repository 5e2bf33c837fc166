# The parent's end of a worker: what happens in each call.

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport int64_t, uint64_t
from posix.unistd cimport usleep

from dflow._core.data cimport FlowInfo, copy_memory, df_header
from dflow._core.system cimport (
    NEVER, deadline_after, df_mutex, df_mutex_trylock, df_mutex_unlock, df_now_ns,
)
from dflow.transport.shared._memory cimport (
    Lease,
    Pool,
    Region,
    arena_is_ours,
    arena_reuse,
    df_byte_ring,
    new_lease,
    private_lease,
    region_retain,
)

from dflow.errors import TransportError
from dflow.transport.workers import _failures

cdef enum:
    TURN_RETRY_US = 200


@cython.final
@cython.internal
cdef class Loan:
    """A region that the worker may be using."""

    cdef Lease lease
    cdef uint64_t count  # how often it has been sent, and not yet returned


@cython.internal
cdef class BaseFlight:
    """What a caller knows of calls that were sent together."""

    cdef int cut(self) except -1:
        raise NotImplementedError

    cdef int land(self) except -1:
        raise NotImplementedError


cdef class Caller(Link):
    """`Worker` adds the process, and supplies `name`, `_death(started)` and `_overrun(started)`."""

    cdef readonly uint64_t copied_bytes
    cdef df_mutex turn  # held for the whole of a call
    cdef unsigned long turn_holder  # a thread's id, or 0
    cdef object handler
    cdef dict loans  # by offset
    cdef BaseFlight flight  # or None: calls that were sent together, and are not all answered
    cdef uint64_t calls_sent
    cdef uint64_t this_call  # the number that the call in hand has, or will have once it is sent
    cdef bint ready  # the factory has returned
    cdef bint owes_reply  # for the start, or for a call that was interrupted
    cdef bint unanswered  # the worker's last message
    cdef bint is_posted  # the call in hand has begun to go
    cdef bint gone
    cdef size_t wanted_count
    cdef uint64_t wanted[MAX_WANTED]

    def _attach(self, Channel channel not None, Pool pool not None, int pid, pickler, handler):
        channel.worker_pid = pid
        self.channel, self.pool, self.pickler, self.handler = channel, pool, pickler, handler
        self.loans = {}
        self.owes_reply = True
        self.this_call = 1

    def _heed(self, is_cancelled):
        """A thread that waits for a call asks `is_cancelled()` now and then, and tells the worker.

        Only that thread asks, and only about its own call, so no other call can be hit.
        """
        self.channel.is_cancelled = is_cancelled

    def _limit(self, seconds):
        """Give up on the worker if it keeps a caller waiting that long from now. None lifts it."""
        self.channel.cutoff = deadline_after(seconds)

    def _nudge(self):
        """Have it ask now or, if no call is waiting, in the next. Any thread; never blocks."""
        self.channel.nudge()

    def _take_back(self):
        """For a flight that nobody will gather: let no more of its calls begin."""
        cdef BaseFlight flight
        if self.try_turn():
            try:
                flight = self.flight
                if flight is not None:
                    flight.cut()
            finally:
                self.end_turn()

    def _ask_to_stop(self):
        """The worker exits once it has finished the call in hand."""
        df_link_stop(self.channel.far_end)

    def _detach(self):
        """Call once the process has been reaped."""
        self.gone = True
        df_link_stop(self.channel.own_end)
        if df_mutex_trylock(&self.turn):
            self.end_turn()

    def call(self, int op, FlowInfo header, tuple args not None):
        """Run `served(op, header, args)` in the worker, and give its result. Blocks.

        Raises what that raised, or WorkerDied. Calls from several threads take turns.
        """
        return self.invoke(op, NULL if header is None else &header.header, args)

    def wait_ready(self, timeout=None):
        """Block until the factory has returned. Raises what it raised, or WorkerDied.

        After a TimeoutError (`timeout` is in seconds) the worker goes on starting.
        """
        cdef int64_t deadline = deadline_after(timeout and max(timeout, 0))
        if self.ready and not self.gone:
            return
        self.take_turn(deadline)
        try:
            self.catch_up(deadline)
        finally:
            self.end_turn()

    cdef object invoke(self, int op, const df_header* header, tuple args):
        """As `call`. `header` is copied, and may be NULL."""
        cdef Packer packer
        cdef Unpacker reply = new_unpacker(self)
        self.take_turn(NEVER)
        try:
            self.this_call = self.calls_sent + 1
            self.is_posted = False
            self.catch_up(NEVER)
            self.is_posted = True
            packer = new_packer(self, CALL, op)
            self.open_call(packer, header, True)
            self.add_spares(packer)  # first, so that it gets the regions that are in its own cache
            self.put(packer, args)
            self.post(packer, &self.channel.calls)
            self.channel.flush(&self.channel.calls)
            self.calls_sent += 1
            self.channel.awaited = self.calls_sent
            self.owes_reply = True
            self.await_reply(reply, self.calls_sent, NEVER, HEED_SIGNALS, False)
            if reply.head.kind == RESULT:
                return get_value(reply)
            raise _failures.unpack(get_value(reply))
        finally:
            self.end_turn()

    cdef inline int open_call(self, Packer packer, const df_header* header, bint is_firm) except -1:
        packer.head.record.number, packer.head.is_firm = self.calls_sent + 1, is_firm
        return put_header(packer, header)

    cdef inline uint64_t add_spares(self, Packer packer) except? 1:
        """Lend the worker what it will probably ask for. Gives how many bytes that is."""
        cdef Region* spare
        cdef uint64_t total = 0
        cdef size_t index
        for index in range(self.wanted_count):
            spare = arena_reuse(self.pool.arena, self.wanted[index])
            if spare:
                total += spare.place.capacity
                packer.hold(spare, spare.data, spare.place.capacity, SPARE)
        return total

    cdef bint try_turn(self) noexcept:
        if not (arena_is_ours(self.pool.arena) and df_mutex_trylock(&self.turn)):
            return False
        self.turn_holder = PyThread_get_thread_ident()
        return True

    cdef int take_turn(self, int64_t deadline) except -1:
        cdef unsigned long me = PyThread_get_thread_ident()
        if self.pool is None or not arena_is_ours(self.pool.arena):
            raise TransportError("this worker was started before the fork; start one in the child")
        while not df_mutex_trylock(&self.turn):
            if self.turn_holder == me:
                raise TransportError(f"worker {self.name!r} was called from inside its own call")
            if deadline < df_now_ns():
                raise TimeoutError(f"worker {self.name!r} is still starting")
            with nogil:
                usleep(TURN_RETRY_US)
            PyErr_CheckSignals()
        self.turn_holder = me
        return 0

    cdef void end_turn(self) noexcept:
        if self.gone:
            self.loans, self.flight = {}, None
        self.turn_holder = 0
        df_mutex_unlock(&self.turn)

    cdef int catch_up(self, int64_t deadline) except -1:
        """Make the worker idle: see through its start, a flight, or a call that Ctrl-C left."""
        cdef BaseFlight flight
        cdef Unpacker reply
        if self.gone:
            raise self._death(False)
        if self.flight is not None:
            flight = self.flight
            return flight.land()
        if not self.owes_reply:
            return 0
        reply = new_unpacker(self)
        if not self.await_reply(reply, self.calls_sent, deadline, HEED_SIGNALS, self.ready):
            raise TimeoutError(f"worker {self.name!r} is still starting")
        if reply.head.kind == FAILURE and not self.ready:
            error = _failures.unpack(get_value(reply))
            self.close()
            raise error
        self.ready = True
        return 0

    cdef int put(self, Packer packer, object value) except -1:
        try:
            return put_value(packer, value)
        except BaseException:
            self.pickler.resend_classes()
            raise

    cdef int post(self, Packer packer, df_byte_ring* ring) except -1:
        cdef size_t index
        cdef Region* region
        packer.end_values()
        for index in range(packer.head.span_count):
            region = packer.spans[index].region
            packer.spans[index].region = NULL
            self.lend(new_lease(region, region.data, region.place.capacity))
        self.copied_bytes += packer.head.copied
        self.unanswered = False
        if packer.send(ring) == GONE:
            self.died()
        return 0

    cdef int post_answer(self, Packer packer) except -1:
        self.post(packer, &self.channel.answers)
        self.channel.flush(&self.channel.answers)
        return 0

    cdef int lend(self, Lease lease) except -1:
        cdef Loan loan = self.loans.get(lease.region.place.offset)
        if loan is None:
            loan = self.loans[lease.region.place.offset] = Loan.__new__(Loan)
            loan.lease = lease
        loan.count += 1
        return 0

    cdef int end_loan(self, uint64_t offset, uint64_t count) except -1:
        cdef Loan loan = self.loans.get(offset)
        if loan is not None:
            loan.count -= min(count, loan.count)
            if loan.count == 0:
                del self.loans[offset]
        return 0

    cdef bint await_reply(
        self, Unpacker unpacker, uint64_t number, int64_t deadline, int heeds, bint abandoned
    ) except -1:
        """Load that of the call with this number. False if it is late."""
        cdef int outcome
        while True:
            outcome = self.channel.receive(&self.channel.replies, deadline, heeds | HEED_STOP)
            if outcome == LATE:
                return False
            if outcome == GONE:
                self.died()
            self.unanswered = True
            try:
                if self.channel.record.number != number:
                    garbled()
                self.read(unpacker)
                if unpacker.head.kind == ALLOCATE:
                    self.grant(unpacker)
                elif unpacker.head.kind == CALL:
                    self.answer(unpacker, abandoned)
                else:
                    self.owes_reply = self.unanswered = False
                    return True
            finally:
                if self.unanswered:
                    self.kill()  # it would wait for ever
            unpacker.let_go()
            if self.channel.has_overrun():
                self.died()

    cdef inline int read(self, Unpacker unpacker) except -1:
        cdef size_t index
        unpacker.load()
        self.copied_bytes += unpacker.head.copied
        if unpacker.head.op:
            self.pickler.resend_classes()
        for index in range(unpacker.head.returned_count):
            self.end_loan(unpacker.listed(2 * index), unpacker.listed(2 * index + 1))
        self.wanted_count = min(unpacker.head.wanted_count, <size_t>MAX_WANTED)
        for index in range(self.wanted_count):
            self.wanted[index] = unpacker.listed(2 * unpacker.head.returned_count + index)
        return 0

    cdef int grant(self, Unpacker request) except -1:
        cdef Packer packer = new_packer(self, RESULT, 0)
        cdef Region* region = self.allocate(request.get_number())
        if region:
            packer.hold(region, region.data, region.place.capacity, SPARE)
        return self.post_answer(packer)

    cdef int answer(self, Unpacker request, bint abandoned) except -1:
        cdef Packer packer = new_packer(self, RESULT, 0)
        try:
            if abandoned:
                raise TransportError("the parent has abandoned this call")
            if self.handler is None:
                raise TransportError(f"call_parent: worker {self.name!r} was given no handler")
            self.put(packer, self.handler(*get_value(request)))
        except BaseException as error:
            packer = new_packer(self, FAILURE, 0)
            put_value(packer, _failures.pack(error, self.pickler, "the parent process"))
            self.post_answer(packer)
            if not isinstance(error, Exception):
                raise
            return 0
        return self.post_answer(packer)

    cdef int died(self) except -1:
        self.gone = True
        if self.channel.is_overdue:  # and it may yet live, until its owner kills it
            raise self._overrun(self.is_posted)
        raise self._death(df_link_begun(self.channel.link) == self.this_call)

    cdef Region* allocate(self, size_t size) except? NULL:
        return self.pool.allocate(size)

    cdef Lease accept(self, const Span* span):
        cdef Loan entry = self.loans.get(span.place.offset)
        cdef Lease copy, loan = None if entry is None else entry.lease
        cdef Region* region
        if loan is None or span.start > loan.size or span.size > loan.size - span.start:
            garbled()
        if not span.flags & KEPT:
            region_retain(loan.region)
            return new_lease(loan.region, loan.data + span.start, span.size)
        region = self.allocate(span.size)
        copy = new_lease(region, region.data, span.size) if region else private_lease(span.size)
        copy_memory(copy.data, loan.data + span.start, span.size)
        self.copied_bytes += span.size
        return copy
