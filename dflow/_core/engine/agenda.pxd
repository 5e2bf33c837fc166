# Which stages have something to do. All of it needs Core.lock.

from dflow._core.system cimport list_prepend, list_remove

cdef void set_ready(Stage stage, int instance, Stream* owner) noexcept nogil
cdef void set_unready(Stage stage) noexcept nogil
cdef void wait_for_reader(Stage stage, Stream* stream) noexcept nogil
cdef void release_held(Core* core) noexcept nogil
cdef void purge_stages(Core* core) noexcept nogil


cdef inline void* first_offered(Core* core) noexcept nogil:
    """The stage whose job has waited longest for a thread. There must be one."""
    return core.agenda.offered.first.stage


cdef inline void touch(Stage stage) noexcept nogil:
    """Have the stage advanced before the lock is released."""
    expect_locked(stage.core)
    if not stage.dirty:
        stage.dirty = True
        list_prepend(&stage.core.agenda.dirty, &stage.dirty_entry)


cdef inline void made_room(Stage stage) noexcept nogil:
    cdef int port
    if stage.was_full:
        stage.was_full = False
        for port in range(stage.inputs):
            touch(<Stage>stage.producers[port])


cdef inline void settle(Core* core) noexcept nogil:
    """Move every token that can move without running user code."""
    cdef Entry* entry
    expect_locked(core)
    while True:
        if core.agenda.release_held:
            release_held(core)
        entry = core.agenda.dirty.first
        if entry == NULL:
            return
        list_remove(&core.agenda.dirty, entry)
        (<Stage>entry.stage).dirty = False
        (<Stage>entry.stage).advance()
