cimport cython

from dflow._core.data cimport FlowMsg
from dflow._core.engine cimport Core, Item, Scheduler, Stream, Token
from dflow._core.stages cimport Admission, Request, Sink, Source


@cython.final
@cython.no_gc_clear
cdef class Entrance:
    cdef Core* core
    cdef Scheduler scheduler
    cdef Source source
    cdef Sink sink
    cdef tuple input_names, checks
    cdef object host
    cdef bint exclusive
    cdef bint is_direct  # it has no checks, snapshots or native consumers

    cdef tuple prepare(self, tuple values)
    cdef object make_native(self, int port, object value)
    cdef object native_copy(self, object array)
    cdef void add_input(self, Request* request, int port, object value) noexcept
    cdef void offer(self, Request* request, Stream* stream, tuple values) noexcept
    cdef object refusal(self, Admission state)
    cdef object timeout_error(self, object seconds)
    cdef object error_of(self, Token* token)
    cdef object collect(self, Item* item, bint* is_error)

    cdef inline bint takes_as_is(self, object value) noexcept:
        """Whether `prepare` would leave this value alone."""
        return self.is_direct and type(value) is not FlowMsg
