# Finds out whether a stream's reader would wait for ever.

from libc.stdint cimport uint64_t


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
    return stream.thread != asker.thread and (stream.held.count > 0 or not is_behind)


cdef bint a_holder_may_move(Stage stage, Stream* asker, uint64_t stamp) noexcept nogil:
    cdef int i
    for i in range(stage.crew.size):
        if stage.holders[i] != NULL and may_move(stage.holders[i].lane.stream, asker, stamp):
            return True
    return False
