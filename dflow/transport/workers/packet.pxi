# One message between a process and its worker: values, and the shared memory they refer to.

cimport cython
from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memcpy, memset

from dflow._core.data cimport copy_memory
from dflow.transport.shared._memory cimport (
    Lease, Place, Pool, Region, arena_find, df_byte_ring, region_release,
)

from dflow.errors import TransportError

cdef enum PacketKind:
    CALL  # a header and arguments; from the worker, a call of the parent's handler
    RESULT
    FAILURE  # a packed exception
    ALLOCATE  # the worker asks for a region; the RESULT has it as a spare, if there is one

cdef enum:
    INLINE_ARRAY_BYTES = 4096  # up to here, copying through the ring beats lending a region
    WAKING_BYTES = 3 << 19  # copying so many takes as long as the peer does to wake
    MAX_WANTED = 64

cdef enum:  # a span's flags
    SPARE = 1  # lent to the worker to fill
    KEPT = 2  # the worker still uses it, so the parent must take a copy

cdef struct PacketHead:  # followed by the values, the spans, and the two lists of uint64
    RecordHead record
    uint8_t kind
    uint8_t is_firm  # a call that cannot be taken back
    uint16_t wanted_count  # sizes that the worker will probably ask for in its next call
    int32_t op  # from the worker, 1 says that it failed to read a value since its last message
    uint32_t span_count
    uint32_t returned_count  # regions that the worker has let go of: an offset, and how many loans
    uint64_t values_size
    uint64_t copied

cdef struct Span:  # bytes of a region
    Place place
    uint64_t start
    uint64_t size
    uint64_t flags

cdef struct HeldSpan:
    Span span
    Region* region  # a reference, or NULL once it was let go

cdef size_t IS_FIRM_AT = sizeof(RecordHead) + 1  # in a record, which may not be aligned
cdef uint64_t INLINE_SPAN = <uint64_t>-1  # in place of a span's index: size and bytes follow


cdef int garbled() except -1:
    raise TransportError("a garbled message: native code has overwritten dflow's shared memory")


cdef class Link:
    """One end of the connection between a process and a worker."""

    cdef Channel channel
    cdef Pool pool
    cdef object pickler

    cdef Region* allocate(self, size_t size) except? NULL:
        """A reference to a region of `size` bytes or more, or NULL if shared memory has run out."""
        raise NotImplementedError

    cdef Lease accept(self, const Span* span):
        """The bytes of a span that has arrived."""
        raise NotImplementedError


cdef Packer new_packer(Link link, PacketKind kind, int op):
    cdef Packer packer = Packer.__new__(Packer)
    packer.link = link
    packer.head.kind, packer.head.op = kind, op
    packer.data, packer.size, packer.room = packer.small, sizeof(PacketHead), sizeof(packer.small)
    return packer


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Packer:
    """Put values, `end_values`, put the lists, `send`."""

    cdef Link link
    cdef PacketHead head
    cdef char* data  # `small`, or owned
    cdef size_t size
    cdef size_t room
    cdef HeldSpan* spans
    cdef size_t span_room
    cdef bint has_pickle
    cdef bint may_repeat  # a value may come twice from here on
    cdef dict seen  # or None. By address: (index, value) of those that are sent only once
    cdef char small[256]

    def __dealloc__(self):
        self.let_go()
        if self.spans:
            free(self.spans)
        if self.data != self.small:
            free(self.data)

    cdef inline void let_go(self) noexcept:
        """Of what it holds for a message that will not be sent."""
        cdef size_t index
        for index in range(self.head.span_count):
            if self.spans[index].region:
                region_release(self.spans[index].region)
        self.head.span_count, self.seen = 0, None

    cdef inline void restart(self, PacketKind kind, int op) noexcept:
        """Make it as new, once it has been sent."""
        memset(&self.head, 0, sizeof(PacketHead))
        self.head.kind, self.head.op, self.size = kind, op, sizeof(PacketHead)
        self.has_pickle = self.may_repeat = False
        if self.room > DF_LINK_RING_BYTES:
            free(self.data)
            self.data, self.room = self.small, sizeof(self.small)

    cdef int grow(self, size_t extra) except -1:
        cdef size_t room = self.size + max(extra + sizeof(self.small), self.size)
        cdef bint was_small = self.data == self.small
        cdef char* data = <char*>realloc(NULL if was_small else self.data, room)
        if data == NULL:
            raise MemoryError(f"no memory for a message of {room} bytes")
        if was_small:
            memcpy(data, self.small, self.size)
        self.data, self.room = data, room
        return 0

    cdef inline char* extend(self, size_t size) except NULL:
        if size > self.room - self.size:
            self.grow(size)
        self.size += size
        return self.data + self.size - size

    cdef inline int put(self, const void* data, size_t size) except -1:
        if size:  # the shape of a 0-d array is NULL
            memcpy(self.extend(size), data, size)
        return 0

    cdef inline int put_byte(self, unsigned char value) except -1:
        return self.put(&value, 1)

    cdef inline int put_number(self, uint64_t value) except -1:
        return self.put(&value, sizeof(value))

    cdef int hold(self, Region* region, const char* data, size_t size, uint64_t flags) except -1:
        """Add a span, and give its index. Takes over the reference to `region`, even on failure."""
        cdef HeldSpan* spans
        cdef size_t index = self.head.span_count
        if index == self.span_room:
            spans = <HeldSpan*>realloc(self.spans, (2 * index + 4) * sizeof(HeldSpan))
            if spans == NULL:
                region_release(region)
                raise MemoryError
            self.spans, self.span_room = spans, 2 * index + 4
        cdef Span* span = &self.spans[index].span
        span.place = region.place
        span.start, span.size, span.flags = data - region.data, size, flags
        self.spans[index].region = region
        self.head.span_count += 1
        return index

    cdef Region* find(self, const char* data, size_t size) noexcept:
        """A reference to the region that these bytes lie in, or NULL."""
        return arena_find(self.link.pool.arena, data, size) if size else NULL

    cdef char* make_room(self, size_t size, size_t inline_limit) except NULL:
        """Where to copy the next `size` bytes to, before anything else is put."""
        cdef Region* region = self.link.allocate(size) if size > inline_limit else NULL
        self.head.copied += size
        if region:
            self.put_number(self.hold(region, region.data, size, 0))
            return region.data
        self.put_number(INLINE_SPAN)
        self.put_number(size)
        return self.extend(size)

    cdef int put_copy(self, const char* data, size_t size, size_t inline_limit) except -1:
        cdef char* room = self.make_room(size, inline_limit)
        cdef size_t early = size - WAKING_BYTES if size >= 2 * WAKING_BYTES else 0
        if early:
            copy_memory(room, data, early)
            self.link.channel.forewarn()
        copy_memory(room + early, data + early, size - early)
        return 0

    cdef int put_buffer(self, const char* data, size_t size) except -1:
        """By reference if the bytes lie in the pool, else a copy."""
        cdef Region* region = self.find(data, size)
        if region:
            return self.put_number(self.hold(region, data, size, 0))
        return self.put_copy(data, size, INLINE_ARRAY_BYTES)

    cdef inline size_t whole_size(self) noexcept:
        """Of a call, before `end_values`."""
        return self.size + self.head.span_count * sizeof(Span)

    cdef inline int end_values(self) except -1:
        cdef size_t index
        self.head.values_size = self.size - sizeof(PacketHead)
        for index in range(self.head.span_count):
            self.put(&self.spans[index].span, sizeof(Span))
        return 0

    cdef inline Arrival send(self, df_byte_ring* ring) noexcept:
        self.head.record.size = self.size
        memcpy(self.data, &self.head, sizeof(PacketHead))
        return self.link.channel.send(ring, self.data, self.size)


cdef inline Unpacker new_unpacker(Link link):
    cdef Unpacker unpacker = Unpacker.__new__(Unpacker)
    unpacker.link = link
    return unpacker


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Unpacker:
    """Reads from the channel's own memory: finish with it before the next record comes or goes."""

    cdef Link link
    cdef PacketHead head
    cdef const char* at
    cdef const char* end  # of the values
    cdef const char* lists
    cdef list leases  # one for each span
    cdef Lease lease  # behind what `get_span` last gave, or None if that was inline
    cdef list seen  # or None: the values that may come again

    cdef inline int load(self) except -1:
        """Begin on what the link's channel last received. Call `let_go` before doing so again."""
        cdef const char* values
        self.at = self.link.channel.data
        if self.at == NULL:
            raise MemoryError(f"no memory for a message of {self.link.channel.record.size} bytes")
        self.end = self.at + self.link.channel.record.size
        self.get(&self.head, sizeof(PacketHead))
        values = self.take(self.head.values_size)
        if self.head.span_count:
            self.accept_spans()
        self.lists = self.take(
            (2 * <size_t>self.head.returned_count + self.head.wanted_count) * sizeof(uint64_t)
        )
        self.at, self.end = values, values + self.head.values_size
        return 0

    cdef int accept_spans(self) except -1:
        cdef Span span
        cdef size_t _
        self.leases = []
        for _ in range(self.head.span_count):
            self.get(&span, sizeof(Span))
            self.leases.append(self.link.accept(&span))
        return 0

    cdef inline void let_go(self) noexcept:
        if self.head.span_count or self.seen is not None:
            self.leases = self.lease = self.seen = None

    cdef inline const char* take(self, size_t size) except NULL:
        if size > <size_t>(self.end - self.at):
            garbled()
        self.at += size
        return self.at - size

    cdef inline int get(self, void* data, size_t size) except -1:
        memcpy(data, self.take(size), size)
        return 0

    cdef inline int get_byte(self) except -1:
        return <unsigned char>self.take(1)[0]

    cdef inline uint64_t get_number(self) except? 0xdeadbeef:
        cdef uint64_t value = 0
        self.get(&value, sizeof(value))
        return value

    cdef inline uint64_t listed(self, size_t index) noexcept:
        cdef uint64_t value = 0
        memcpy(&value, self.lists + index * sizeof(value), sizeof(value))
        return value

    cdef const char* get_span(self, size_t* size) except NULL:
        cdef uint64_t index = self.get_number()
        if index == INLINE_SPAN:
            self.lease = None
            size[0] = self.get_number()
            return self.take(size[0])
        if index >= self.head.span_count:
            garbled()
        self.lease = <Lease>self.leases[index]
        size[0] = self.lease.size
        return self.lease.data
