# `graph.map`: one caller, whose results are read in the order of its tree.

cimport cython
from libc.stdint cimport int64_t

from dflow._core.engine cimport (
    ON_RESULT, Caller, Core, Item, first_in_order, open_stream, wake_caller,
)


@cython.final
@cython.internal
cdef class OrderedReader(ItemReader):
    cdef void finished(self, Core* core, Caller* caller, bint is_kept) noexcept nogil:
        if caller.sleepers.count and (not is_kept or first_in_order(caller).live == 0):
            wake_caller(core, caller, ON_RESULT)


cdef OrderedReader ORDERED_READER = OrderedReader()


@cython.final
@cython.no_gc_clear
cdef class OrderedMap(MapIterator):
    cdef Caller* open(self) noexcept:
        cdef Caller* caller = open_stream(self.entrance.core, ORDERED_READER, False)
        caller.sorts = True
        caller.limit = max(self.read_ahead + self.slack, self.entrance.most_unread)
        return caller

    cdef Caller* next_caller(self) noexcept:
        return self.caller

    cdef Item* readable(self) noexcept:
        return first_readable(self.entrance.core, self.caller)

    cdef int64_t count_unread(self) noexcept:
        return self.caller.top.children.count
