# What the engine knows of the calling thread.


cdef struct Thread:
    Job* job  # the innermost that it is in, or NULL
    Core* pool  # the graph whose pool it belongs to, or NULL


cdef Thread* this_thread() noexcept nogil
