# Makes lanes, and touches those that waited for something.

from libc.string cimport memset

from dflow._core.system cimport NEVER, list_append, list_clear, take_spare


cdef Lane* open_lane(Stage stage, Stream* stream) noexcept nogil:
    expect_locked(stage.core)
    cdef Lane* lane = <Lane*>take_spare(&stage.spare_lanes)
    memset(lane, 0, stage.spare_lanes.size)
    lane.stage, lane.stream = <void*>stage, stream
    lane.timer.lane, lane.timer.wake_at = lane, NEVER
    lane.in_stream.record = lane.in_stage.record = lane.held_entry.record = lane
    list_append(&stream.lanes, &lane.in_stream)
    list_append(&stage.lanes, &lane.in_stage)
    place_of_lane(stage, stream)[0] = lane
    stage.open_lane(lane)
    return lane


cdef void touch_producers(Lane* lane) noexcept nogil:
    cdef int port
    lane.was_full = False
    for port in range((<Stage>lane.stage).inputs):
        touch(lane_of(<Stage>(<Stage>lane.stage).producers[port], lane.stream))


cdef void wait_for_reader(Lane* lane) noexcept nogil:
    """Have the lane touched when an item of its stream next ends or is read."""
    if not lane.held:
        lane.held = True
        list_append(&lane.stream.held, &lane.held_entry)


cdef void touch_held(Stream* stream) noexcept nogil:
    cdef Entry* entry = stream.held.first
    list_clear(&stream.held)
    while entry != NULL:
        (<Lane*>entry.record).held = False
        touch(<Lane*>entry.record)
        entry = entry.next


cdef void touch_all(Stage stage) noexcept nogil:
    touch_each(&stage.lanes)


cdef void touch_stream(Stream* stream) noexcept nogil:
    touch_each(&stream.lanes)


cdef void touch_each(Entries* lanes) noexcept nogil:
    cdef Entry* entry = lanes.first
    while entry != NULL:
        touch(<Lane*>entry.record)
        entry = entry.next
