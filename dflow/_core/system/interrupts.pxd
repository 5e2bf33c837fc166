cdef void raise_later(object interrupt) noexcept
