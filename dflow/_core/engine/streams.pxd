# Opens, ends and cancels streams and their callers. All of it needs Core.lock.

from libc.stdint cimport uint64_t

cdef Caller* open_stream(Core* core, Reader reader, bint is_shared) noexcept nogil
cdef void end_stream(Core* core, Stream* stream) noexcept nogil
cdef void end_sides(Core* core, Stream* stream) noexcept nogil
cdef void drain_stream(Core* core, Stream* stream) noexcept nogil
cdef void restart_stream(Core* core, Stream* stream, uint64_t epoch) noexcept nogil
cdef void doom_all(Core* core, Stream* stream) noexcept nogil
cdef void shed_caller(Core* core, Caller* caller) noexcept nogil
cdef void cancel_stream(Core* core, Stream* stream) noexcept nogil
cdef void purge_stream(Core* core, Stream* stream, Caller* caller) noexcept nogil
cdef void abandon_stream(Core* core, Stream* stream) noexcept nogil

cdef Caller* join_stream(Core* core, Stream* stream, Reader reader) noexcept nogil
cdef void cancel_caller(Core* core, Caller* caller) noexcept nogil
cdef void abandon_caller(Core* core, Caller* caller) noexcept nogil
cdef void tell_listener(Core* core, Caller* caller) noexcept nogil
