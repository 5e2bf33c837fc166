# Fed transactions that an exception or a recovery has removed. All of it needs Core.lock.

cdef bint was_caught(Core* core, Token* token) noexcept nogil
