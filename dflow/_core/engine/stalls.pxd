cdef bint is_stalled(Core* core, Stream* stream) noexcept nogil
