# Several calls in flight to one worker.
#
# The worker commits each reply before it begins the next call, so its death loses none. The parent
# may take back the calls that it has not begun, all but the first. One word in shared memory
# decides which of the two has a call, and so none can run twice.

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING
from libc.stdint cimport int64_t, uint64_t

from dflow._core.data cimport df_header
from dflow._core.system cimport NEVER, df_now_ns
from dflow.transport.shared._memory cimport df_byte_ring_known, df_byte_ring_salvage

from dflow._core.engine.signals import is_interrupt
from dflow.transport.workers import _failures

cdef enum:
    FLIGHT_NS = 1_000_000  # the longest that calls wait behind one another, or for packing
    HEAD_START = 16  # calls on which the worker may begin while the rest are packed
    FLIGHT_BYTES = 1 << 20  # with so many copied or set aside, no further call is sent


@cython.final
cdef class Flight(BaseFlight):
    """`send`, then `gather`, and then `finish` if that has left a call in hand.

    Any thread may take each step. Whoever calls the worker in between first sees them through.
    """

    cdef Caller caller
    cdef uint64_t first, answered  # numbers of calls
    cdef uint64_t due  # the last that will be answered, as far as is known
    cdef bint is_cut  # `due` is final
    cdef Unpacker reply
    cdef dict loans  # the caller's, which its replies need even after the worker has been closed
    cdef list lent  # (number, offset) for each region that went with a call
    cdef list results  # in order; None for a failure
    cdef dict failures  # by place in `results`

    def __init__(self, Caller caller not None):
        self.caller, self.lent, self.results, self.failures = caller, [], [], {}
        self.reply = new_unpacker(caller)

    def __len__(self):
        """How many calls were sent, and have not been taken back."""
        return self.due + 1 - self.first if self.first else 0

    def serves(self, worker):
        return worker is self.caller

    def send(self, int op, tuple head not None, bytes headers not None, list values not None):
        """Send as many calls as can go at once, which may be none. It does not block.

        Each has one of the C `headers`, and for arguments `head` and an equal share of `values`.
        """
        cdef Caller caller = self.caller
        if not caller.try_turn():
            return
        try:
            if not (caller.gone or caller.owes_reply or caller.flight is not None):
                self.first, self.loans = caller.calls_sent + 1, caller.loans
                self.due = self.answered = caller.calls_sent
                self.post_calls(op, head, headers, values)
        finally:
            if self.answered < self.due:
                caller.flight = self
                caller.channel.flush(&caller.channel.calls)
            caller.end_turn()

    cdef int post_calls(self, int op, tuple head, bytes headers, list values) except -1:
        cdef Caller caller = self.caller
        cdef Py_ssize_t count = len(headers) // sizeof(df_header), row
        cdef Py_ssize_t width = len(values) // count
        cdef const df_header* header = <const df_header*>PyBytes_AS_STRING(headers)
        cdef int64_t deadline = df_now_ns() + FLIGHT_NS
        cdef uint64_t weight = 0
        cdef size_t index
        cdef Packer packer = new_packer(caller, CALL, op)
        introductions = caller.pickler.introductions
        for row in range(count):
            packer.restart(CALL, op)
            caller.open_call(packer, &header[row], row == 0)
            try:
                if width == 1 and not head:
                    put_only_argument(packer, values[row])
                else:
                    put_value(packer, head + tuple(values[row * width : (row + 1) * width]))
            except BaseException as error:
                caller.pickler.resend_classes()
                if isinstance(error, Exception) and not is_interrupt(error):
                    return 0  # it will be raised again when that call is made alone
                raise
            weight += caller.add_spares(packer) + packer.head.copied
            if not caller.channel.can_move(&caller.channel.calls, packer.whole_size()):
                caller.pickler.resend_classes()
                return 0
            for index in range(packer.head.span_count):
                self.lent.append((self.due + 1, packer.spans[index].span.place.offset))
            caller.post(packer, &caller.channel.calls)
            self.due = caller.calls_sent = self.due + 1
            if row == HEAD_START:
                caller.channel.flush(&caller.channel.calls)
            if weight >= FLIGHT_BYTES:
                return 0
            # If the worker failed to load a class, it could read no later call that names it.
            if packer.has_pickle:
                if caller.pickler.introductions != introductions or df_now_ns() > deadline:
                    return 0
        return 0

    def gather(self):
        """Wait for the replies, but not for long, and take back the calls that have not begun.

        Gives the results and the failures. If there are fewer results than calls, one is in hand.
        """
        cdef int64_t deadline = df_now_ns() + FLIGHT_NS
        self.caller.take_turn(NEVER)
        try:
            try:
                while self.answered < self.due and self.take_reply(deadline, 0):
                    pass
            except Exception:
                if not self.caller.gone:
                    raise
            finally:
                self.cut()
            self.take_finished()
        finally:
            self.caller.end_turn()
        outcomes = self.results, self.failures
        self.results, self.failures = [], {}
        return outcomes

    def finish(self):
        """Block for the last call, as `Caller.call` does."""
        self.caller.take_turn(NEVER)
        try:
            self.caller.this_call = self.caller.channel.awaited = self.due
            if self.answered < self.due:
                self.take_reply(NEVER, HEED_SIGNALS)
        finally:
            self.caller.end_turn()
        if self.failures:
            raise self.failures.pop(0)
        return self.results.pop()

    cdef int land(self) except -1:
        """For another call, which has the turn: keep the replies, and leave the worker idle."""
        self.cut()
        self.take_finished()
        if self.answered < self.due:
            self.take_reply(NEVER, HEED_SIGNALS)
        return 0

    cdef int cut(self) except -1:
        cdef uint64_t sent = self.due
        if self.is_cut or self.answered == sent:
            return 0
        self.is_cut = True
        self.due = max(self.first, df_link_take_back(self.caller.channel.link, sent))
        if self.due < sent:
            self.caller.pickler.resend_classes()
            for number, offset in self.lent:
                if number > self.due:
                    self.caller.end_loan(offset, 1)
        if self.answered == self.due:
            self.caller.flight = None
        return 0

    cdef int take_finished(self) except -1:
        """After `cut`, the replies before the last are all in the ring, unless it is unreadable."""
        df_byte_ring_salvage(&self.caller.channel.replies)
        while self.answered + 1 < self.due:
            try:
                self.take_reply(NEVER, 0)
            except Exception:
                self.answered += 1
                self.add_failure(self.caller._death(True))
        return 0

    cdef bint take_reply(self, int64_t deadline, int heeds) except -1:
        """False if it is late. Raises only if the worker has gone, or for an interrupt."""
        cdef Caller caller = self.caller
        if caller.gone:
            caller.loans = self.loans
        if deadline != NEVER and not df_byte_ring_known(&caller.channel.replies):
            if df_now_ns() > deadline and not caller.channel.can_move(&caller.channel.replies, 1):
                return False
        cdef Unpacker reply = self.reply
        if not caller.await_reply(reply, self.answered + 1, deadline, heeds, False):
            return False
        self.answered += 1
        if self.answered == self.due:
            caller.flight = None
        try:
            value = get_value(reply)
            if reply.head.kind == RESULT:
                self.results.append(value)
            else:
                self.add_failure(_failures.unpack(value))
        except BaseException as error:
            self.add_failure(error)
            if not isinstance(error, Exception) or is_interrupt(error):
                raise
        finally:
            reply.let_go()
            if reply.head.span_count:  # if the worker keeps one, it is waiting for this
                caller.channel.flush(&caller.channel.replies)
        return True

    cdef int add_failure(self, object error) except -1:
        self.failures[len(self.results)] = error
        self.results.append(None)
        return 0
