# Empties the trash: takes a handful of values out under the lock, and releases them outside it.

from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF

from dflow._core.data cimport Msg, drop_deferred, release_msg
from dflow._core.system cimport give_spare, list_remove, raise_later

from dflow._core.engine.signals import is_interrupt


cdef struct Scrap:
    PyObject* object
    Msg* native
    bint is_listener, is_borrowed


cdef inline int take_scraps(Core* core, Payloads* heap, Scrap* scraps, int count) noexcept nogil:
    """Add to the `count` scraps until there are SWEEP_SIZE. Returns how many there are."""
    cdef Payload* payload
    expect_locked(core)
    while heap.first != NULL and count < SWEEP_SIZE:
        payload = heap.first
        list_remove(heap, payload)
        scraps[count] = Scrap(payload.object, <Msg*>payload.native, payload.is_listener, False)
        scraps[count].is_borrowed = payload.is_listener and payload.is_borrowed
        core.trash.listeners -= payload.is_listener
        give_spare(&core.ledger.spare_payloads, payload)
        count += 1
    return count


cdef void sweep(Core* core) noexcept:
    """Drop the references in the trash, and call its listeners."""
    cdef Scrap scraps[SWEEP_SIZE]
    cdef int count, i
    cdef bint more = True
    while more:
        count = take_scraps(core, &core.trash.natives, scraps, 0)
        count = take_scraps(core, &core.trash.objects, scraps, count)
        more = trash_count(core) > 0
        unlock(core)
        for i in range(count):
            if scraps[i].is_listener:
                call_listener(<object>scraps[i].object)
            if not scraps[i].is_borrowed:
                Py_XDECREF(scraps[i].object)
            release_msg(scraps[i].native)
        if more:
            lock(core)
    if core.graph.has_native:
        drop_deferred()


cdef void sweep_native(Core* core) noexcept nogil:
    """Release those in the trash that need no GIL."""
    cdef Scrap scraps[SWEEP_SIZE]
    cdef int count, i
    while core.trash.natives.count:
        count = take_scraps(core, &core.trash.natives, scraps, 0)
        unlock(core)
        for i in range(count):
            release_msg(scraps[i].native)
        lock(core)


cdef void call_listener(object listener) noexcept:
    try:
        listener()
    except BaseException as error:
        is_for_the_thread = is_interrupt(error)
        listener()  # it may have been cut short between its steps
        if not is_for_the_thread:
            raise  # as in a finaliser, it is only printed
        raise_later(error)
