# Remembers the ids of the transactions for which a UDF has reported an exception.

from libc.stdint cimport uint64_t
from libc.string cimport memmove

from dflow._core.system cimport zeroed


cdef enum:
    MAX_CAUGHT = 1024


cdef bint remember_caught(Core* core, uint64_t transaction_id) noexcept nogil:
    """Keep the highest ids, in ascending order."""
    cdef Feeding* feed = &core.feed
    cdef int place = feed.caught_count
    if feed.caught == NULL:
        feed.caught = <uint64_t*>zeroed((MAX_CAUGHT + 1) * sizeof(uint64_t))
    while place and feed.caught[place - 1] >= transaction_id:
        if feed.caught[place - 1] == transaction_id:
            return False
        place -= 1
    memmove(&feed.caught[place + 1], &feed.caught[place], (feed.caught_count - place) * 8)
    feed.caught[place] = transaction_id
    if feed.caught_count < MAX_CAUGHT:
        feed.caught_count += 1
    else:
        memmove(feed.caught, &feed.caught[1], MAX_CAUGHT * 8)
    return True


cdef bint was_caught(Core* core, Token* token) noexcept nogil:
    """Whether an exception or a recovery has removed this fed transaction, so that it fails."""
    cdef Feeding* feed = &core.feed
    cdef int low = 0, high = feed.caught_count, middle
    if token.stream != NULL and token.stream.reader != FETCH:
        return False
    while low < high:
        middle = (low + high) // 2
        if feed.caught[middle] < token.header.transaction_id:
            low = middle + 1
        else:
            high = middle
    if low == feed.caught_count or feed.caught[low] != token.header.transaction_id:
        if token.stream == NULL or token.transaction > feed.voided:
            return False
    if token.item != NULL:
        token.item.outcome |= SAW_ERROR
    return True
