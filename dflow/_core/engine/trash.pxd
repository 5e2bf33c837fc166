# The one way to release later what cannot be released under Core.lock. `release_payload` fills it.


cdef enum:
    SWEEP_SIZE = 32  # payloads that are taken out for each release of the lock

cdef void sweep(Core* core) noexcept  # called with the GIL and the lock; returns without the lock
cdef void sweep_native(Core* core) noexcept nogil  # called, and returns, with the lock
