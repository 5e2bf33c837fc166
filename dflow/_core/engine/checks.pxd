cdef void verify_core(Core* core) noexcept nogil
