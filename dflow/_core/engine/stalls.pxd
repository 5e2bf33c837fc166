cdef bint is_moving(Stream* stream) noexcept nogil
cdef bint has_outlook(Stream* stream, Outlook outlook, bint aside_too) noexcept nogil
cdef bint is_stalled(Core* core, Stream* stream) noexcept nogil
cdef bint needs_a_reader(Core* core, Stream* stream, unsigned long thread) noexcept nogil
