# Finds a stage's lane for a stream, and has lanes advanced. All of it needs Core.lock.

from dflow._core.system cimport list_append, list_prepend, list_remove

cdef Lane* open_lane(Stage stage, Stream* stream) noexcept nogil
cdef void touch_producers(Lane* lane) noexcept nogil
cdef void touch_held(Stream* stream) noexcept nogil
cdef void touch_all(Stage stage) noexcept nogil
cdef void touch_stream(Stream* stream) noexcept nogil
cdef void wait_for_reader(Lane* lane) noexcept nogil


cdef inline Lane** place_of_lane(Stage stage, Stream* stream) noexcept nogil:
    return <Lane**>(stream + 1) + stage.index


cdef inline Lane* lane_of(Stage stage, Stream* stream) noexcept nogil:
    cdef Lane* lane = place_of_lane(stage, stream)[0]
    return lane if lane != NULL else open_lane(stage, stream)


cdef inline void touch(Lane* lane) noexcept nogil:
    """Have the lane advanced before the lock is released."""
    expect_locked((<Stage>lane.stage).core)
    if not lane.dirty:
        lane.dirty = True
        list_prepend(&(<Stage>lane.stage).core.agenda.dirty, lane)


cdef inline void touch_last(Lane* lane) noexcept nogil:
    """As `touch`, but after every other lane that has something to move."""
    cdef Lanes* dirty = &(<Stage>lane.stage).core.agenda.dirty
    if lane.dirty:
        list_remove(dirty, lane)
    lane.dirty = True
    list_append(dirty, lane)


cdef inline void made_room(Lane* lane) noexcept nogil:
    if lane.was_full:
        touch_producers(lane)


cdef inline void reader_moved(Stream* stream) noexcept nogil:
    if stream.held.count:
        touch_held(stream)
