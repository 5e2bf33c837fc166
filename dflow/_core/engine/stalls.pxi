# Finds out whether a stream's reader would wait for ever.

from libc.stdint cimport uint64_t


cdef bint is_moving(Stream* stream) noexcept nogil:
    """Whether some job of the stream is running, or is sure to."""
    cdef Entry* entry = stream.lanes.first
    while entry != NULL:
        if (<Stage>(<Lane*>entry.record).stage).outlook(<Lane*>entry.record) == MOVING:
            return True
        entry = entry.next
    return False


cdef bint is_stalled(Core* core, Stream* stream) noexcept nogil:
    """For its reader: whether none of it will move, and no other thread can change that."""
    return not may_move(stream, stream, next_serial(core))


cdef bint may_move(Stream* stream, Stream* asker, uint64_t stamp) noexcept nogil:
    cdef Entry* entry = stream.lanes.first
    cdef bint is_behind = False
    cdef Outlook outlook
    cdef Lane* lane
    if stream.stamp == stamp:  # they wait for each other
        return False
    stream.stamp = stamp
    while entry != NULL:
        lane = <Lane*>entry.record
        outlook = (<Stage>lane.stage).outlook(lane)
        if lane.timer or outlook == MOVING:
            return True
        if outlook == BEHIND_PAUSED:
            is_behind = True
            if a_holder_may_move(<Stage>lane.stage, asker, stamp):
                return True
        entry = entry.next
    # Another thread will read it, feed it or find it stalled, unless it too waits for an instance.
    return stream.thread != asker.thread and (not is_behind or may_be_read(stream))


cdef inline bint may_be_read(Stream* stream) noexcept nogil:
    if stream.held.count == 0 or stream.own == NULL:
        return False
    return stream.own.sleepers.count == 0 or stream.own.takes_codes


cdef bint a_holder_may_move(Stage stage, Stream* asker, uint64_t stamp) noexcept nogil:
    cdef Job* holder
    cdef int i
    for i in range(stage.awaited_count):
        holder = stage.awaited_holders[i]
        if holder != NULL and may_move(holder.lane.stream, asker, stamp):
            return True
    return False
