# Remembers the ids of the transactions for which a UDF has reported an exception.

from libc.stdint cimport uint64_t
from libc.string cimport memmove

from dflow._core.system cimport zeroed


cdef enum:
    MAX_CAUGHT = 1024


cdef int place_among_caught(Caught* caught, uint64_t transaction_id) noexcept nogil:
    """How many are lower."""
    cdef int low = 0, high = caught.count, middle
    while low < high:
        middle = (low + high) // 2
        if caught.ids[middle] < transaction_id:
            low = middle + 1
        else:
            high = middle
    return low


cdef bint was_caught(Caught* caught, uint64_t transaction_id) noexcept nogil:
    cdef int place = place_among_caught(caught, transaction_id)
    return place < caught.count and caught.ids[place] == transaction_id


cdef void remember_caught(Caught* caught, uint64_t transaction_id) noexcept nogil:
    """Add a new id. Only the highest are kept."""
    cdef int place = place_among_caught(caught, transaction_id)
    if caught.ids == NULL:
        caught.ids = <uint64_t*>zeroed((MAX_CAUGHT + 1) * sizeof(uint64_t))
    memmove(&caught.ids[place + 1], &caught.ids[place], (caught.count - place) * sizeof(uint64_t))
    caught.ids[place] = transaction_id
    if caught.count < MAX_CAUGHT:
        caught.count += 1
    else:
        memmove(caught.ids, &caught.ids[1], MAX_CAUGHT * sizeof(uint64_t))
