# What must be true of a graph whenever its lock is free. Only a checked build looks.
#
# The counters are compared at every release. Walking all the records takes time in proportion to
# their number, so after a walk that met n of them the next comes n / WALK_BUDGET releases later.

from libc.stdint cimport int64_t

from dflow._core.system cimport expect


cdef enum:
    WALK_BUDGET = 64


cdef void verify_core(Core* core) noexcept nogil:
    cdef Totals* totals = &core.totals
    cdef int64_t ended = totals.delivered + totals.skipped + totals.dropped + totals.failed
    expect(totals.fed == ended + totals.cancelled + totals.in_flight, b"the totals do not add up")
    expect(not core.agenda.dirty.count, b"a stage has changed, and was not advanced")
    expect(0 <= core.pool.working <= core.agenda.running, b"the pool's jobs are miscounted")
    expect(core.pool.summoned >= 0 and core.pool.seekers >= 0, b"the pool's threads are miscounted")
    expect(0 <= core.trash.listeners <= core.trash.objects.count, b"listeners are miscounted")
    core.checks.walk_in -= 1
    if core.checks.walk_in < 0:
        core.checks.walk_in = (verify_stages(core) + verify_streams(core)) // WALK_BUDGET


cdef int64_t verify_stages(Core* core) noexcept nogil:
    """Returns about how many records it met."""
    cdef int64_t met = 0, ready = 0, offered = 0, urgent = 0, held = 0, running = 0
    cdef void* stage
    cdef int i
    for i in range(core.graph.stage_count):
        stage = core.graph.stages[i]
        expect((<Stage>stage).wake_at >= core.timers.earliest, b"a stage's timer would fire late")
        (<Stage>stage).verify()
        ready += (<Stage>stage).ready
        offered += (<Stage>stage).ready and not (<Stage>stage).crew.pinned
        urgent += (<Stage>stage).urgent
        held += (<Stage>stage).held
        running += (<Stage>stage).running
        met += 1 + (<Stage>stage).queued
    for i in range(core.graph.outputs):
        met += core.feed.unread[i]
    expect(ready == core.agenda.ready and urgent == core.agenda.urgent, b"the agenda is miscounted")
    expect(offered == core.agenda.offered.count, b"a ready job is not on offer")
    expect(held == core.agenda.held.count, b"a stage that waits for a reader is not listed")
    expect(running == core.agenda.running, b"running jobs are miscounted")
    return met


cdef int64_t verify_streams(Core* core) noexcept nogil:
    """Returns how many records it met."""
    cdef Stream* stream = core.ledger.streams.first
    cdef int64_t met = 0, in_flight = 0, done
    cdef Item* item
    while stream != NULL:
        expect(stream.transactions == stream.top.children.count, b"transactions are miscounted")
        expect(stream.refs >= stream.transactions + (not stream.abandoned), b"a stream lacks a ref")
        expect(stream.top.live == live_children(&stream.top), b"live transactions are miscounted")
        item, done = first_in_order(stream), 0
        while item != NULL:
            expect(item.stream == stream, b"an item is in another stream's tree")
            expect(item.live >= live_children(item), b"an item is done before its children")
            done += item.live == 0
            in_flight += item.counted and item.live > 0
            met += 1
            item = next_in_order(item)
        expect(stream.backlog == done, b"a stream's backlog is miscounted")
        met += 1
        stream = stream.next
    expect(in_flight == core.totals.in_flight, b"transactions in flight are miscounted")
    return met


cdef int64_t live_children(Item* parent) noexcept nogil:
    cdef Item* child = parent.children.first
    cdef int64_t live = 0
    while child != NULL:
        expect(child.parent == parent, b"an item is not its parent's child")
        live += child.live > 0
        child = child.next
    return live
