# Advances the lanes that were touched, and keeps the lists of stages that need a thread.

from libc.stdint cimport int64_t
from libc.stdlib cimport free

from dflow._core.system cimport NEVER, give_spare, list_append, list_remove


cdef void set_ready(Stage stage, int instance, Caller* caller) noexcept nogil:
    """Announce that `instance` could begin a job. If `caller` is given, it serves no other."""
    cdef Agenda* agenda = &stage.core.agenda
    cdef bint was_ready = stage.ready
    expect_locked(stage.core)
    stage.next_instance = instance
    stage.owner = NULL if caller == NULL or stage.aside else caller.waiter
    stage.ready = True
    agenda.ready += not was_ready
    if stage.crew.pinned:
        call_instance(stage.crew, instance)
        return
    agenda.urgent -= stage.urgent
    stage.urgent = not stage.is_short or stage.owner == NULL
    agenda.urgent += stage.urgent
    if not was_ready:
        stage.ready_tick = stage.core.pool.tick
        list_append(&agenda.offered, &stage.offered_entry)


cdef void set_unready(Stage stage) noexcept nogil:
    cdef Agenda* agenda = &stage.core.agenda
    expect_locked(stage.core)
    if not stage.ready:
        return
    stage.ready = False
    agenda.ready -= 1
    if not stage.crew.pinned:
        agenda.urgent -= stage.urgent
        stage.urgent = False
        list_remove(&agenda.offered, &stage.offered_entry)


cdef void watch_relay(Stage stage) noexcept nogil:
    """Have the keeper call the stage's `follow` on each tick, for as long as that gives True."""
    if not stage.watched and stage.core.pool.cap:
        stage.watched = True
        list_append(&stage.core.agenda.watched, &stage.watched_entry)


cdef void follow_watched(Core* core) noexcept nogil:
    cdef Entry* entry = core.agenda.watched.first
    cdef Entry* following
    while entry != NULL:
        following = entry.next
        if not (<Stage>entry.record).follow():
            (<Stage>entry.record).watched = False
            list_remove(&core.agenda.watched, entry)
        entry = following
    settle(core)


cdef void settle_all(Core* core) noexcept nogil:
    cdef Lane* lane
    while core.agenda.dirty.first != NULL:
        lane = core.agenda.dirty.first
        list_remove(&core.agenda.dirty, lane)
        lane.dirty = False
        advance_lane(lane)
    while core.agenda.deserted.first != NULL:
        free_stream(core, core.agenda.deserted.first)


cdef void end_outlet(Outlet* outlet, Stream* stream) noexcept nogil:
    cdef Edge* edge
    cdef int i
    for i in range(outlet.count):
        edge = &outlet.edges[i]
        if edge.ending == END_OF_INPUT:
            end_one_input(lane_of(<Stage>edge.stage, stream))
        elif edge.ending == END_OF_SIDE:
            (<Stage>edge.stage).end_side(lane_of(<Stage>edge.stage, stream), edge.port)


cdef void pass_end(Lane* lane) noexcept nogil:
    """Tell the stage's consumers that it has nothing more for them of this stream."""
    cdef Stream* stream = lane.stream
    cdef Core* core = (<Stage>lane.stage).core
    cdef Outlet* outlet
    cdef int port
    lane.has_ended = True
    for port in range((<Stage>lane.stage).outputs):
        outlet = &(<Stage>lane.stage).outlets[port]
        if not outlet.ends_apart:
            end_outlet(outlet, stream)
    stream.unended -= 1
    if stream.unended == 0:
        core.ledger.ending -= 1
        if stream.own != NULL:
            (<Reader>stream.own.reader).ended(core, stream.own)


cdef void free_stream(Core* core, Stream* stream) noexcept nogil:
    cdef Lane* lane
    while stream.lanes.first != NULL:
        lane = <Lane*>stream.lanes.first.record
        (<Stage>lane.stage).close_lane(lane)
        set_timer(lane, NEVER)
        if lane.kept != NULL:
            throw_away(core, lane.kept)
        list_remove(&stream.lanes, &lane.in_stream)
        list_remove(&(<Stage>lane.stage).lanes, &lane.in_stage)
        give_spare(&(<Stage>lane.stage).spare_lanes, lane)
    if stream.name != NULL:
        throw_away(core, stream.name)
    if stream.journal != NULL:
        free_journal(core, stream.journal)
    core.ledger.counted -= stream.counts != NULL
    free(stream.counts)
    free(stream.latencies)
    core.ledger.ending -= stream.unended > 0
    list_remove(&core.agenda.deserted, stream)
    give_spare(&core.ledger.spare_streams, stream)


cdef void fire_timers(Core* core) noexcept nogil:
    cdef int64_t now = clock(core)
    cdef Timer* timer
    while core.timers.earliest <= now:
        timer = core.timers.heap[1]
        move_timer(timer, NEVER)
        if timer.token == NULL:
            (<Stage>timer.lane.stage).expire(timer.lane, now)
        else:
            (<Stage>timer.lane.stage).recall(timer.lane, timer.token)
    settle(core)
