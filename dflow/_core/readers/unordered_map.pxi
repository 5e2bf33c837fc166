# `graph.map_unordered`: each input is a caller of its own, and is listed when it can be read.

cimport cython
from libc.stdint cimport int64_t

from dflow._core.engine cimport (
    ON_RESULT, Caller, Core, Entries, Item, abandon_caller, join_stream, open_stream, wake_caller,
)
from dflow._core.stages cimport ADMITTED, WAITING, Admission
from dflow._core.system cimport list_append, list_remove


cdef enum:
    UNREAD_FOR_EACH = 8  # results of one input, at which its generators pause


@cython.final
@cython.internal
cdef class UnorderedReader(ItemReader):
    cdef void finished(self, Core* core, Caller* caller, bint is_kept) noexcept nogil:
        if caller.ready_entry.record == NULL and not caller.cancelled:
            caller.ready_entry.record = caller
            list_append(&caller.stream.ready, &caller.ready_entry)
            wake_caller(core, caller, ON_RESULT)


cdef UnorderedReader UNORDERED_READER = UnorderedReader()


@cython.final
@cython.no_gc_clear
cdef class UnorderedMap(MapIterator):
    """It yields each result with its input's index."""

    cdef int64_t members  # the callers that it has made, and not yet abandoned

    def __cinit__(self):
        self.gives_places = True

    cdef Caller* open(self) noexcept:
        return open_stream(self.entrance.core, UNORDERED_READER, True)

    cdef Caller* next_caller(self) noexcept:
        cdef Caller* caller = join_stream(self.entrance.core, self.caller.stream, UNORDERED_READER)
        caller.waiter = self.caller
        caller.sorts = True
        caller.keeps_markers = self.returns_errors
        caller.limit = UNREAD_FOR_EACH
        self.members += 1
        return caller

    cdef Item* readable(self) noexcept:
        cdef Core* core = self.entrance.core
        cdef Entries* ready = &self.caller.stream.ready
        cdef Caller* caller
        cdef Item* item
        while ready.first != NULL:
            caller = <Caller*>ready.first.record
            item = first_readable(core, caller)
            if item != NULL and item.parent == &caller.top:  # its last, so it goes next time
                return item
            list_remove(ready, &caller.ready_entry)
            if item != NULL:
                list_append(ready, &caller.ready_entry)
                return item
            caller.ready_entry.record = NULL
            if caller.top.children.count == 0:
                abandon_caller(core, caller)
                self.members -= 1
        return NULL

    cdef int64_t count_unread(self) noexcept:
        cdef Admission state = self.request.state
        cdef bint was_refused = self.pulled > 0 and state != ADMITTED and state != WAITING
        return self.members - was_refused
