cimport cython
from libc.stdint cimport int64_t

from dflow._core.data cimport FlowMsg
from dflow._core.engine cimport (
    THE_CALLERS_COPIED, Caller, Core, Item, Scheduler, Stream, Token, copy_current_context,
)
from dflow._core.stages cimport Admission, Request, Source


@cython.final
@cython.no_gc_clear
cdef class Entrance:
    cdef Core* core
    cdef Scheduler scheduler
    cdef Source source
    cdef Course course  # or None
    cdef tuple input_names, checks
    cdef object host
    cdef Stream* calls
    cdef Stream* tenant  # the map or stream that has the graph to itself, or NULL
    cdef int64_t most_unread
    cdef bint serves_one_map, independent_calls
    cdef bint is_direct  # it has no checks, snapshots, contexts or native consumers

    cdef tuple prepare(self, tuple values)
    cdef object make_native(self, int port, object value)
    cdef object native_copy(self, object array)
    cdef void add_input(self, Request* request, int port, object value) noexcept
    cdef void offer(self, Request* request, Caller* caller, tuple values, object context) noexcept
    cdef bint take_over(self, Stream* stream) noexcept
    cdef void part_with(self, Stream* stream) noexcept
    cdef object refusal(self, Admission state)
    cdef object timeout_error(self, object seconds)
    cdef object error_of(self, Token* token)
    cdef object collect(self, Item* item, bint* is_error)

    cdef inline bint takes_as_is(self, object value) noexcept:
        """Whether `prepare` would leave this value alone."""
        return self.is_direct and type(value) is not FlowMsg

    cdef inline object context(self):
        """For `offer`: a copy of this thread's context variables, if transactions have one."""
        if self.core.graph.contexts == THE_CALLERS_COPIED:
            return copy_current_context()

    cdef inline void offer_call(
        self, Request* request, Caller* caller, tuple values, object context
    ) noexcept:
        request.place = 0
        self.offer(request, caller, values, context)
