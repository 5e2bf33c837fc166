# Keeps the lists of stages that have a job to offer, or wait for a reader.

from dflow._core.system cimport list_append, list_clear, list_prepend, list_remove


cdef void set_ready(Stage stage, int instance, Stream* owner) noexcept nogil:
    """Announce that `instance` could begin a job for `owner`."""
    cdef Agenda* agenda = &stage.core.agenda
    cdef bint was_ready = stage.ready
    expect_locked(stage.core)
    stage.next_instance = instance
    stage.owner = owner
    stage.ready = True
    agenda.ready += not was_ready
    if stage.crew.pinned:
        wake_first(&stage.crew.instances[instance].idle)
        return
    agenda.urgent -= stage.urgent
    stage.urgent = stage.score < SHORT_SCORE or owner == NULL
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


cdef void wait_for_reader(Stage stage, Stream* stream) noexcept nogil:
    """Have the stage touched when an item of `stream` next ends or is read."""
    expect_locked(stage.core)
    stream.holds_up = True
    if not stage.held:
        stage.held = True
        list_prepend(&stage.core.agenda.held, &stage.held_entry)


cdef void release_held(Core* core) noexcept nogil:
    cdef Entry* entry = core.agenda.held.first
    core.agenda.release_held = False
    list_clear(&core.agenda.held)
    while entry != NULL:
        (<Stage>entry.stage).held = False
        touch(<Stage>entry.stage)
        entry = entry.next


cdef void purge_stages(Core* core) noexcept nogil:
    cdef int i
    for i in range(core.graph.stage_count):
        (<Stage>core.graph.stages[i]).purge()
    settle(core)
