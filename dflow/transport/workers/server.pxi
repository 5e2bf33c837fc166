# The worker's end: the loop that serves calls, and what a call may ask of the parent.

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport uint64_t

from dflow._core.system cimport NEVER, df_mutex, df_mutex_lock, df_mutex_trylock, df_mutex_unlock
from dflow.transport.shared._memory cimport (
    Lease,
    Pool,
    Region,
    arena_borrow,
    arena_is_ours,
    arena_take_returned,
    new_lease,
    region_in_use,
    region_release,
    region_retain,
)

from dflow._core.data import set_allocator
from dflow.errors import TransportError
from dflow.transport.workers import _failures


@cython.final
cdef class Server(Link):
    """The serving thread holds `turn` except while the user's code runs. So any thread that gets
    it knows that the parent is waiting in a call, and may speak."""

    cdef df_mutex turn
    cdef unsigned long turn_holder
    cdef bint idle  # between calls: whoever needs the turn would wait for the next one
    cdef bint misread  # a pickle failed to load, which the parent must hear of
    cdef bint has_kept  # the last reply has memory that the parent must copy before it changes
    cdef uint64_t number  # of the call in hand
    cdef object served
    cdef str place  # for tracebacks
    cdef list spares  # Leases of the regions that the parent has lent to be filled
    cdef list wanted  # the sizes that this call has allocated

    def __init__(self, Channel channel not None, Pool pool not None, pickler, str name):
        self.channel, self.pool, self.pickler = channel, pool, pickler
        self.place = f"worker {name!r}"
        self.spares, self.wanted = [], []

    def run(self, start):
        """Serve calls with what `start()` returns, until the parent says to stop."""
        cdef Packer reply = None
        cdef Unpacker request = new_unpacker(self)
        set_allocator(self.lease)
        try:
            self.served = start()
        except Exception as error:
            self.take_turn()
            reply = self.failure(error)
        else:
            self.take_turn()
            reply = new_packer(self, RESULT, 0)
        try:
            while True:
                if self.spares:
                    self.spares.clear()
                self.idle = True
                self.post(reply, True)
                reply.restart(RESULT, 0)
                if not self.begin_next_call():
                    return
                self.idle = False
                # Nothing of the call outlives `serve`, so regions in use after it were kept.
                request.load()
                reply = self.serve(request, reply)
        finally:
            set_allocator(None)
            self.served = None

    cdef bint begin_next_call(self) except -1:
        """False once it is to stop. The parent hears of the replies when no call is waiting."""
        cdef Channel channel = self.channel
        cdef bint is_firm
        while True:
            if not channel.can_move(&channel.calls, sizeof(RecordHead)):
                channel.flush(&channel.replies)
            if channel.receive(&channel.calls, NEVER, HEED_STOP | HEED_SIGNALS) == GONE:
                return False
            is_firm = channel.data == NULL or channel.data[IS_FIRM_AT]
            if not is_firm:  # a firm one is sent only when every reply has been read
                if self.has_kept and channel.await_reader(&channel.replies) == GONE:
                    return False
                if df_link_stopped(channel.own_end):
                    return False
            if df_link_begin(channel.link, channel.record.number, is_firm):
                self.number = channel.record.number
                return True

    cdef Packer serve(self, Unpacker request, Packer reply):
        try:
            header = self.read(request)
            args = self.read(request)
            request.let_go()
            self.end_turn()
            try:
                result = self.served(request.head.op, header, args)
            except SystemExit:
                raise
            except BaseException:
                self.resume()
                raise
            self.resume()
            put_value(reply, result)
            return reply
        except SystemExit:
            raise
        except BaseException as error:
            request.let_go()
            reply.let_go()
            return self.failure(error)

    cdef Packer failure(self, error):
        cdef Packer reply = new_packer(self, FAILURE, 0)
        put_value(reply, _failures.pack(error, self.pickler, self.place))
        return reply

    def call_parent(self, tuple args not None):
        cdef Packer request
        cdef Unpacker reply
        if self.idle or not arena_is_ours(self.pool.arena):
            raise TransportError("call_parent works only while the parent is in a call")
        if self.turn_holder == <unsigned long>PyThread_get_thread_ident():
            raise TransportError("call_parent cannot be used while a value is being pickled")
        self.take_turn()
        try:
            request = new_packer(self, CALL, 0)
            put_value(request, args)
            reply = self.ask(request)
            if reply.head.kind == RESULT:
                return self.read(reply)
            raise _failures.unpack(get_value(reply))
        finally:
            self.end_turn()

    def lease(self, size_t size, size_t align):
        """The allocator of `alloc_tensor`: the parent's memory, if the parent can be asked."""
        cdef Region* region
        if not (size and arena_is_ours(self.pool.arena) and df_mutex_trylock(&self.turn)):
            return None
        self.turn_holder = PyThread_get_thread_ident()
        try:
            region = self.allocate(max(size, align))
        finally:
            self.end_turn()
        return new_lease(region, region.data, size) if region else None

    cdef inline object read(self, Unpacker unpacker):
        try:
            return get_value(unpacker)
        except BaseException:
            self.misread = True
            raise

    cdef inline int resume(self) except -1:
        if not arena_is_ours(self.pool.arena):
            raise SystemExit  # the call forked, and this is the copy
        self.take_turn()
        return 0

    cdef inline void take_turn(self) noexcept:
        if not df_mutex_trylock(&self.turn):
            with nogil:
                df_mutex_lock(&self.turn)
        self.turn_holder = PyThread_get_thread_ident()

    cdef inline void end_turn(self) noexcept:
        self.turn_holder = 0
        df_mutex_unlock(&self.turn)

    cdef int post(self, Packer packer, bint ends_call) except -1:
        cdef size_t index
        cdef uint64_t offset = 0, loans = 0
        for index in range(packer.head.span_count):
            region_release(packer.spans[index].region)  # it stays until arena_take_returned
        self.has_kept = False
        for index in range(packer.head.span_count):
            if region_in_use(packer.spans[index].region):
                packer.spans[index].span.flags |= KEPT
                self.has_kept = True
            packer.spans[index].region = NULL
        packer.end_values()
        packer.head.op, self.misread = self.misread, False
        while arena_take_returned(self.pool.arena, &offset, &loans):
            packer.put_number(offset)
            packer.put_number(loans)
            packer.head.returned_count += 1
        if ends_call and self.wanted:
            for size in self.wanted:
                packer.put_number(size)
            packer.head.wanted_count = len(self.wanted)
            self.wanted.clear()
        packer.head.record.number = self.number
        return packer.send(&self.channel.replies)

    cdef Unpacker ask(self, Packer request):
        self.post(request, False)
        self.channel.flush(&self.channel.replies)
        # The answer must be taken even if a signal handler of the user's raises meanwhile.
        interruption = None
        while True:
            try:
                self.channel.receive(&self.channel.answers, NEVER, HEED_SIGNALS)
                break
            except BaseException as error:
                interruption = error
        cdef Unpacker reply = new_unpacker(self)
        reply.load()
        if interruption is not None:
            raise interruption
        return reply

    cdef Region* allocate(self, size_t size) except? NULL:
        cdef Packer request
        cdef Region* region = self.take_spare(size)
        if len(self.wanted) < MAX_WANTED:
            self.wanted.append(size)
        if region:
            return region
        request = new_packer(self, ALLOCATE, 0)
        request.put_number(size)
        self.ask(request)
        return self.take_spare(size)

    cdef Region* take_spare(self, size_t size) except? NULL:
        cdef Py_ssize_t index
        cdef Lease spare
        for index in range(len(self.spares)):
            spare = <Lease>self.spares[index]
            if size <= spare.size <= max(2 * size, <size_t>64):
                del self.spares[index]
                region_retain(spare.region)
                return spare.region
        return NULL

    cdef Lease accept(self, const Span* span):
        cdef Region* region = arena_borrow(self.pool.arena, &span.place)
        if region == NULL:
            raise MemoryError(f"cannot map {span.place.segment_size} bytes of shared memory")
        cdef Lease lease = new_lease(region, region.data + span.start, span.size)
        if span.flags & SPARE:
            self.spares.append(lease)
            return None
        return lease
