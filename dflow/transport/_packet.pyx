"""One message between a process and its worker: values, and the shared memory they refer to."""

cimport cython
from libc.stdlib cimport free, realloc

from dflow._core.buffer cimport copy_memory
from dflow.transport._arena cimport arena_find, slot_release

from dflow.errors import TransportError

__all__ = ["Link", "Reader", "Writer"]

cdef uint64_t INLINE = <uint64_t>-1  # in place of a span's index: the size and the bytes follow


cdef int garbled() except -1:
    raise TransportError("a garbled message: native code has overwritten dflow's shared memory")


cdef class Link:
    """One end of the connection between a process and a worker."""

    cdef Slot* allocate(self, size_t size) except? NULL:
        raise NotImplementedError

    cdef Lease accept(self, const Span* span):
        raise NotImplementedError


cdef Writer new_writer(Link link, Kind kind, int op):
    cdef Writer writer = Writer.__new__(Writer)
    writer.link = link
    writer.head.kind, writer.head.op = kind, op
    writer.data, writer.size, writer.room = writer.small, sizeof(Head), sizeof(writer.small)
    return writer


@cython.final
@cython.no_gc
cdef class Writer:
    """Put values, `end_values`, put the lists, `send`."""

    def __dealloc__(self):
        cdef size_t index
        for index in range(self.head.span_count):
            if self.spans[index].slot:
                slot_release(self.spans[index].slot)
        free(self.spans)
        if self.data != self.small:
            free(self.data)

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

    cdef int hold(self, Slot* slot, const char* data, size_t size, uint64_t flags) except -1:
        """Add a span, and give its index. Takes over the reference to `slot`, even if it fails."""
        cdef HeldSpan* spans
        cdef size_t index = self.head.span_count
        if index == self.span_room:
            spans = <HeldSpan*>realloc(self.spans, (2 * index + 4) * sizeof(HeldSpan))
            if spans == NULL:
                slot_release(slot)
                raise MemoryError
            self.spans, self.span_room = spans, 2 * index + 4
        cdef Span* span = &self.spans[index].span
        span.place = slot.place
        span.start, span.size, span.flags = data - slot.data, size, flags
        self.spans[index].slot = slot
        self.head.span_count += 1
        return index

    cdef Slot* find(self, const char* data, size_t size) noexcept:
        """A reference to the slot that these bytes lie in, or NULL."""
        return arena_find(self.link.pool.arena, data, size) if size else NULL

    cdef char* make_room(self, size_t size, size_t inline_limit) except NULL:
        """Where to copy the next `size` bytes to, before anything else is put."""
        cdef Slot* slot = self.link.allocate(size) if size > inline_limit else NULL
        self.head.copied += size
        if slot:
            self.put_number(self.hold(slot, slot.data, size, 0))
            return slot.data
        self.put_number(INLINE)
        self.put_number(size)
        return self.extend(size)

    cdef int put_copy(self, const char* data, size_t size, size_t inline_limit) except -1:
        copy_memory(self.make_room(size, inline_limit), data, size)
        return 0

    cdef int put_buffer(self, const char* data, size_t size) except -1:
        """By reference if the bytes lie in the pool, else a copy."""
        cdef Slot* slot = self.find(data, size)
        if slot:
            return self.put_number(self.hold(slot, data, size, 0))
        return self.put_copy(data, size, INLINE_ARRAY_BYTES)

    cdef int end_values(self) except -1:
        cdef size_t index
        self.head.values_size = self.size - sizeof(Head)
        for index in range(self.head.span_count):
            self.put(&self.spans[index].span, sizeof(Span))
        return 0

    cdef int send(self) except -1:
        memcpy(self.data, &self.head, sizeof(Head))
        return self.link.channel.send(self.data, self.size)


cdef Reader new_reader(Link link):
    cdef Reader reader = Reader.__new__(Reader)
    cdef Span span
    cdef const char* values
    cdef size_t _
    if link.channel.data == NULL:
        raise MemoryError(f"no memory for a message of {link.channel.size} bytes")
    reader.link = link
    reader.at, reader.end = link.channel.data, link.channel.data + link.channel.size
    reader.get(&reader.head, sizeof(Head))
    values = reader.take(reader.head.values_size)
    if reader.head.span_count:
        reader.leases = []
        for _ in range(reader.head.span_count):
            reader.get(&span, sizeof(Span))
            reader.leases.append(link.accept(&span))
    reader.lists = reader.take(reader.head.returned_count * sizeof(uint64_t))
    reader.take(reader.head.wanted_count * sizeof(uint64_t))
    reader.at, reader.end = values, values + reader.head.values_size
    return reader


@cython.final
@cython.no_gc
cdef class Reader:
    """Reads from the channel's own memory: finish with it before the next send."""

    cdef const char* get_span(self, size_t* size) except NULL:
        cdef uint64_t index = self.get_number()
        if index == INLINE:
            self.lease = None
            size[0] = self.get_number()
            return self.take(size[0])
        if index >= self.head.span_count:
            garbled()
        self.lease = <Lease>self.leases[index]
        size[0] = self.lease.size
        return self.lease.data
