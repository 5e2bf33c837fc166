"""The worker's end: the loop that serves calls, and what a call may ask of the parent."""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport uint64_t

from dflow._core.park cimport df_mutex, df_mutex_lock, df_mutex_trylock, df_mutex_unlock
from dflow.transport._arena cimport (
    Slot,
    arena_borrow,
    arena_is_ours,
    arena_take_returned,
    slot_in_use,
    slot_release,
    slot_retain,
)
from dflow.transport._channel cimport GONE, Channel, df_mailboxes_begin_call
from dflow.transport._packet cimport (
    ALLOCATE,
    CALL,
    FAILURE,
    KEPT,
    MAX_WANTED,
    RESULT,
    SPARE,
    Link,
    Reader,
    Span,
    Writer,
    new_reader,
    new_writer,
)
from dflow.transport._pool cimport Lease, Pool, new_lease
from dflow.transport._values cimport get_value, put_value

from dflow._core.buffer import set_allocator
from dflow.errors import TransportError
from dflow.transport import _failures

__all__ = ["Server"]


@cython.final
cdef class Server(Link):
    """The serving thread holds `turn` except while the user's code runs. So any thread that gets
    it knows that the parent is waiting in a call, and may speak."""

    cdef df_mutex turn
    cdef unsigned long turn_holder
    cdef bint idle  # between calls: whoever needs the turn would wait for the next one
    cdef bint misread  # a pickle failed to load, which the parent must hear of
    cdef object served
    cdef str place  # for tracebacks
    cdef list spares  # Leases of the slots that the parent has lent to be filled
    cdef list wanted  # the sizes that this call has allocated

    def __init__(self, Channel channel not None, Pool pool not None, pickler, str name):
        self.channel, self.pool, self.pickler = channel, pool, pickler
        self.place = f"worker {name!r}"
        self.spares, self.wanted = [], []

    def run(self, start):
        """Serve calls with what `start()` returns, until the parent says to stop."""
        cdef Writer reply = None
        set_allocator(self.lease)
        try:
            self.served = start()
        except Exception as error:
            self.take_turn()
            reply = self.failure(error)
        else:
            self.take_turn()
            reply = new_writer(self, RESULT, 0)
        try:
            while True:
                self.spares.clear()
                self.idle = True
                self.post(reply, True)
                if self.channel.receive(-1, True) == GONE:
                    return
                self.idle = False
                df_mailboxes_begin_call(self.channel.boxes)
                # Nothing of the call outlives `serve`, so slots in use after it were kept.
                reply = self.serve(new_reader(self))
        finally:
            set_allocator(None)
            self.served = None

    cdef Writer serve(self, Reader request):
        cdef Writer reply
        try:
            header = self.read(request)
            args = self.read(request)
            request.leases = request.lease = None
            self.end_turn()
            try:
                result = self.served(request.head.op, header, args)
            except SystemExit:
                raise
            except BaseException:
                self.resume()
                raise
            self.resume()
            reply = new_writer(self, RESULT, 0)
            put_value(reply, result)
            return reply
        except SystemExit:
            raise
        except BaseException as error:
            request.leases = request.lease = None
            return self.failure(error)

    cdef Writer failure(self, error):
        cdef Writer reply = new_writer(self, FAILURE, 0)
        put_value(reply, _failures.pack(error, self.pickler, self.place))
        return reply

    def call_parent(self, tuple args not None):
        cdef Writer request
        cdef Reader reply
        if self.idle or not arena_is_ours(self.pool.arena):
            raise TransportError("call_parent works only while the parent is in a call")
        if self.turn_holder == <unsigned long>PyThread_get_thread_ident():
            raise TransportError("call_parent cannot be used while a value is being pickled")
        self.take_turn()
        try:
            request = new_writer(self, CALL, 0)
            put_value(request, args)
            reply = self.ask(request)
            if reply.head.kind == RESULT:
                return self.read(reply)
            raise _failures.unpack(get_value(reply))
        finally:
            self.end_turn()

    def lease(self, size_t size, size_t align):
        """The allocator of `alloc_tensor`: the parent's memory, if the parent can be asked."""
        cdef Slot* slot
        if not (size and arena_is_ours(self.pool.arena) and df_mutex_trylock(&self.turn)):
            return None
        self.turn_holder = PyThread_get_thread_ident()
        try:
            slot = self.allocate(max(size, align))
        finally:
            self.end_turn()
        return new_lease(slot, slot.data, size) if slot else None

    cdef object read(self, Reader reader):
        try:
            return get_value(reader)
        except BaseException:
            self.misread = True
            raise

    cdef int resume(self) except -1:
        if not arena_is_ours(self.pool.arena):
            raise SystemExit  # the call forked, and this is the copy
        self.take_turn()
        return 0

    cdef void take_turn(self) noexcept:
        if not df_mutex_trylock(&self.turn):
            with nogil:
                df_mutex_lock(&self.turn)
        self.turn_holder = PyThread_get_thread_ident()

    cdef void end_turn(self) noexcept:
        self.turn_holder = 0
        df_mutex_unlock(&self.turn)

    cdef int post(self, Writer writer, bint ends_call) except -1:
        cdef size_t index
        cdef uint64_t offset = 0
        for index in range(writer.head.span_count):
            slot_release(writer.spans[index].slot)  # it stays until arena_take_returned
        for index in range(writer.head.span_count):
            if slot_in_use(writer.spans[index].slot):
                writer.spans[index].span.flags |= KEPT
            writer.spans[index].slot = NULL
        writer.end_values()
        writer.head.op, self.misread = self.misread, False
        while arena_take_returned(self.pool.arena, &offset):
            writer.put_number(offset)
            writer.head.returned_count += 1
        if ends_call and self.wanted:
            for size in self.wanted:
                writer.put_number(size)
            writer.head.wanted_count = len(self.wanted)
            self.wanted.clear()
        return writer.send()

    cdef Reader ask(self, Writer request):
        self.post(request, False)
        # The answer must be taken even if a signal handler of the user's raises meanwhile.
        interruption = None
        while True:
            try:
                self.channel.receive(-1, False)
                break
            except BaseException as error:
                interruption = error
        cdef Reader reply = new_reader(self)
        if interruption is not None:
            raise interruption
        return reply

    cdef Slot* allocate(self, size_t size) except? NULL:
        cdef Writer request
        cdef Slot* slot = self.take_spare(size)
        if len(self.wanted) < MAX_WANTED:
            self.wanted.append(size)
        if slot:
            return slot
        request = new_writer(self, ALLOCATE, 0)
        request.put_number(size)
        self.ask(request)
        return self.take_spare(size)

    cdef Slot* take_spare(self, size_t size) except? NULL:
        cdef Py_ssize_t index
        cdef Lease spare
        for index in range(len(self.spares)):
            spare = <Lease>self.spares[index]
            if size <= spare.size <= max(2 * size, <size_t>64):
                del self.spares[index]
                slot_retain(spare.slot)
                return spare.slot
        return NULL

    cdef Lease accept(self, const Span* span):
        cdef Slot* slot = arena_borrow(self.pool.arena, &span.place)
        if slot == NULL:
            raise MemoryError(f"cannot map {span.place.segment_size} bytes of shared memory")
        cdef Lease lease = new_lease(slot, slot.data + span.start, span.size)
        if span.flags & SPARE:
            self.spares.append(lease)
            return None
        return lease
