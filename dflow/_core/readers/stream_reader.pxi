# The reader of a `graph.stream()`.
#
# Its transactions belong to the stream's `sender`, which an interrupt cancels and replaces. Threads
# and listeners wait on the stream's own caller, which lasts.

cimport cython
from libc.stdint cimport int64_t

from dflow._core.engine cimport (
    FINISHED, ON_RESULT, WENT_UNREAD, Caller, Core, Event, Item, Stream, Token, abandon_caller,
    doom_all, drop_item, first_in_order, is_overfull, is_readable, join_stream, jot, position_in,
    restart_stream, tell_listener, wake_caller,
)
from dflow._core.system cimport NEVER


@cython.final
@cython.internal
cdef class StreamReader(ItemReader):
    cdef bint admits(self, Core* core, Caller* caller) noexcept nogil:
        """Errors and absences need no room on their way, so it is here that they are bounded."""
        return caller.top.children.count < caller.waiter.limit or caller.stream.depth == NEVER

    cdef bint has_room(self, Token* token, int* outputs, int count) noexcept nogil:
        """An endless generator must pause in a stream that drops too, or no drain would end."""
        if token.caller.stream.surplus >= token.caller.limit and is_readable(token.caller.stream):
            return False
        return ItemReader.has_room(self, token, outputs, count)

    cdef void finished(self, Core* core, Caller* caller, bint is_kept) noexcept nogil:
        cdef Stream* stream = caller.stream
        cdef int64_t position
        cdef Item* item
        if caller.cancelled:
            return
        while stream.drops and is_readable(stream):
            if not (is_overfull(core, stream, 0) or caller.backlog >= caller.limit):
                break
            item = first_in_order(caller)
            if stream.journal != NULL and item.results.count:
                stream.journal.results += 1
                position = position_in(stream.epoch, stream.journal.results)
                jot(core, stream, Event(WENT_UNREAD, 0, 0, position, 0))
            drop_item(core, item)
            stream.surplus += stream.is_draining
        if (stream.own.sleepers.count or stream.own.listener != NULL) and is_readable(stream):
            wake_caller(core, caller, ON_RESULT)
            if stream.own.listener != NULL:
                tell_listener(core, stream.own)

    cdef void counted(self, Core* core, Item* item, int outcome) noexcept nogil:
        jot(core, item.caller.stream, Event(FINISHED, 0, 0, item.place, outcome))

    cdef void ended(self, Core* core, Caller* own) noexcept nogil:
        """If anything is left, it is in a join, and its reader will find the stream stalled."""
        if not own.cancelled and own.stream.sender.top.live == 0:
            own.stream.is_complete = True
            doom_all(core, own.stream)


cdef StreamReader STREAM_READER = StreamReader()


cdef void replace_sender(Core* core, Stream* stream) noexcept:
    """Cancel all that was sent, and drop all that is unread."""
    cdef Caller* old = stream.sender
    cdef Caller* sender = join_stream(core, stream, STREAM_READER)
    sender.waiter, sender.leads, sender.cancelled = stream.own, True, stream.own.cancelled
    sender.limit, sender.keeps_markers = old.limit, old.keeps_markers
    stream.sender = sender
    if old != stream.own:
        sender.epoch += 1
        restart_stream(core, stream, sender.epoch)
        abandon_caller(core, old)
