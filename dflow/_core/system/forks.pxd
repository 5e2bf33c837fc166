# Keep `fork_depth` when a thing is made. It differs in a forked child, and never changes otherwise.

cdef unsigned long fork_depth
