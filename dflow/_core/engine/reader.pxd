# The one interface between the engine and those who take its results. Every method is called with
# Core.lock held, never blocks, and runs no Python code.


cdef class Reader:
    cdef bint admits(self, Core* core, Caller* caller) noexcept nogil
    cdef bint has_room(self, Token* token, int* outputs, int count) noexcept nogil
    cdef void deliver(self, Core* core, Lane* lane, Token* token) noexcept nogil
    cdef void finished(self, Core* core, Caller* caller, bint is_kept) noexcept nogil
    cdef void counted(self, Core* core, Item* item, int outcome) noexcept nogil
    cdef void ended(self, Core* core, Caller* own) noexcept nogil
    cdef bint has_removed(self, Token* token) noexcept nogil
    cdef void advance(self, Core* core, Lane* lane) noexcept nogil
    cdef void clear(self, Core* core) noexcept nogil
