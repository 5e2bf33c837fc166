# The base of all readers.


cdef class Reader:
    """One kind of caller. It must outlive its callers, which may last as long as the scheduler."""

    cdef bint admits(self, Core* core, Caller* caller) noexcept nogil:
        """Whether there is room for the results of one more transaction."""
        return True

    cdef bint has_room(self, Token* token, int* outputs, int count) noexcept nogil:
        """Whether a node may make more results of the token, which will reach these outputs."""
        cdef Caller* caller = token.caller
        # The item that the reader waits for always has room.
        return caller.backlog < caller.limit or first_in_order(caller) == token.item

    cdef void deliver(self, Core* core, Lane* lane, Token* token) noexcept nogil:
        """Take over what has reached the output `token.port`. `lane` is the sink's."""

    cdef void finished(self, Core* core, Caller* caller, bint is_kept) noexcept nogil:
        """An item is done. Unless `is_kept`, it had nothing to read, and has been removed."""

    cdef void counted(self, Core* core, Item* item, int outcome) noexcept nogil:
        """A transaction of a recorded stream is done, with that `outcome_number`."""

    cdef void ended(self, Core* core, Caller* own) noexcept nogil:
        """The end of the stream has left every stage."""
        wake_caller(core, own, ON_RESULT)

    cdef bint has_removed(self, Token* token) noexcept nogil:
        """For a caller that `filters`: whether the token's transaction is to fail."""
        return False

    cdef void advance(self, Core* core, Lane* lane) noexcept nogil:
        """The sink's lane has been touched."""

    cdef void clear(self, Core* core) noexcept nogil:
        """Discard what it keeps. No thread will use the graph again."""
