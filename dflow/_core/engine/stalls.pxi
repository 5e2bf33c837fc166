# Finds out whether a stream's reader would wait for ever.

from libc.stdint cimport uint64_t


# One question: whether `stream` can move while `thread` waits for it.
cdef struct Inquiry:
    Stream* stream
    unsigned long thread
    uint64_t stamp
    bint expects_readers  # for streams that nobody has yet read


cdef bint is_moving(Stream* stream) noexcept nogil:
    """Whether some job of the stream is running, or is sure to."""
    return has_outlook(stream, MOVING, True)


cdef bint has_outlook(Stream* stream, Outlook outlook, bint aside_too) noexcept nogil:
    cdef Entry* entry = stream.lanes.first
    cdef Lane* lane
    while entry != NULL:
        lane = <Lane*>entry.record
        if aside_too or not (<Stage>lane.stage).aside:
            if (<Stage>lane.stage).outlook(lane) == outlook:
                return True
        entry = entry.next
    return False


cdef bint is_stalled(Core* core, Stream* stream) noexcept nogil:
    """For its reader: whether none of it will move, and no other thread can change that."""
    cdef Inquiry inquiry = Inquiry(stream, stream.thread, next_serial(core), True)
    return not may_move(stream, &inquiry)


cdef bint needs_a_reader(Core* core, Stream* stream, unsigned long thread) noexcept nogil:
    """As `is_stalled`, for a thread that will not read it, nor wait for readers to turn up."""
    cdef Inquiry inquiry = Inquiry(stream, thread, next_serial(core), False)
    return not may_move(stream, &inquiry)


cdef bint may_move(Stream* stream, Inquiry* inquiry) noexcept nogil:
    cdef Entry* entry = stream.lanes.first
    cdef bint is_behind = False
    cdef Outlook outlook
    cdef Lane* lane
    if stream.stamp == inquiry.stamp:  # they wait for each other
        return False
    stream.stamp = inquiry.stamp
    while entry != NULL:
        lane = <Lane*>entry.record
        outlook = (<Stage>lane.stage).outlook(lane)
        if has_timer(lane) or outlook == MOVING:
            return True
        if outlook == BEHIND_PAUSED:
            is_behind = True
            if a_holder_may_move(<Stage>lane.stage, inquiry):
                return True
        entry = entry.next
    if stream == inquiry.stream or stream.thread == inquiry.thread:
        return False
    if stream.is_apart and stream.thread == 0 and not inquiry.expects_readers:
        return False
    # Another thread will read it, feed it or find it stalled, unless it too waits for an instance.
    return not is_behind or may_be_read(stream)


cdef inline bint may_be_read(Stream* stream) noexcept nogil:
    if stream.held.count == 0 or stream.own == NULL:
        return False
    return stream.own.sleepers.count == 0 or stream.own.takes_codes or is_readable(stream)


cdef bint a_holder_may_move(Stage stage, Inquiry* inquiry) noexcept nogil:
    cdef Job* holder
    cdef int i
    for i in range(stage.awaited_count):
        holder = stage.awaited_holders[i]
        if holder != NULL and may_move(holder.lane.stream, inquiry):
            return True
    return False
