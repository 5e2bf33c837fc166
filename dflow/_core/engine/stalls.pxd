cdef bint is_moving(Stream* stream) noexcept nogil
cdef bint is_stalled(Core* core, Stream* stream) noexcept nogil
