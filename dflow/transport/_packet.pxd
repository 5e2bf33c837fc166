cimport cython
from libc.stdint cimport int32_t, uint32_t, uint64_t
from libc.string cimport memcpy

from dflow.transport._arena cimport Place, Slot
from dflow.transport._channel cimport Channel
from dflow.transport._pool cimport Lease, Pool


cdef enum Kind:
    CALL  # a header and arguments; from the worker, a call of the parent's handler
    RESULT
    FAILURE  # a packed exception
    ALLOCATE  # the worker asks for a slot; the RESULT has it as a spare, if there is one

cdef enum:
    INLINE_ARRAY_BYTES = 4096  # up to here, copying through the mailbox beats lending a slot
    MAX_WANTED = 64

cdef enum:  # a span's flags
    SPARE = 1  # lent to the worker to fill
    KEPT = 2  # the worker still uses it, so the parent must take a copy

cdef struct Head:  # followed by the values, the spans, and the two lists of uint64
    uint32_t kind
    int32_t op  # from the worker, 1 says that it failed to read a value since its last message
    uint32_t span_count
    uint32_t returned_count  # offsets of slots that the worker has let go of
    uint32_t wanted_count  # sizes that the worker will probably ask for in its next call
    uint64_t values_size
    uint64_t copied

cdef struct Span:  # bytes of a slot
    Place place
    uint64_t start
    uint64_t size
    uint64_t flags

cdef struct HeldSpan:
    Span span
    Slot* slot  # a reference, or NULL once it was let go


cdef class Link:
    cdef Channel channel
    cdef Pool pool
    cdef object pickler

    # A reference to a slot of `size` bytes or more, or NULL if shared memory has run out.
    cdef Slot* allocate(self, size_t size) except? NULL
    # The bytes of a span that has arrived.
    cdef Lease accept(self, const Span* span)


@cython.final
@cython.no_gc
cdef class Writer:
    cdef Link link
    cdef Head head
    cdef char* data  # `small`, or owned
    cdef size_t size
    cdef size_t room
    cdef HeldSpan* spans
    cdef size_t span_room
    cdef char small[512]

    cdef int grow(self, size_t extra) except -1
    cdef int hold(self, Slot* slot, const char* data, size_t size, uint64_t flags) except -1
    cdef Slot* find(self, const char* data, size_t size) noexcept
    cdef char* make_room(self, size_t size, size_t inline_limit) except NULL
    cdef int put_copy(self, const char* data, size_t size, size_t inline_limit) except -1
    cdef int put_buffer(self, const char* data, size_t size) except -1
    cdef int end_values(self) except -1
    cdef int send(self) except -1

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


@cython.final
@cython.no_gc
cdef class Reader:
    cdef Link link
    cdef Head head
    cdef const char* at
    cdef const char* end  # of the values
    cdef const char* lists
    cdef list leases  # one for each span
    cdef Lease lease  # behind what `get_span` last gave, or None if that was inline

    cdef const char* get_span(self, size_t* size) except NULL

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


cdef Writer new_writer(Link link, Kind kind, int op)
cdef Reader new_reader(Link link)  # of what the link's channel last received
cdef int garbled() except -1
