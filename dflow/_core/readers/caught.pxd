from libc.stdint cimport uint64_t


# The ids of the fed transactions for which a UDF has reported an exception.
cdef struct Caught:
    uint64_t* ids  # ascending
    int count
