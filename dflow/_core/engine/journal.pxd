# A stream's journal: what is to be recorded of it, or what a replay must repeat. All of it needs
# Core.lock. docs/recording.md defines the numbers that are stored.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t


cdef enum:
    POSITION_BITS = 40
    BATCH_BYTES = 1048576  # so much is worth waking the writer for
    RECORD_BYTES = 256  # what a record weighs apart from its messages
    MOST_BYTES = 16777216  # beyond these three, the stream's input waits for the writer
    MOST_RECORDS = 16384
    MOST_AGE_NS = 900000000

cdef Record* add_record(Core* core, Journal* journal, Event event, int64_t bytes) noexcept nogil
cdef void add_bytes(Core* core, Journal* journal, Record* record, int64_t bytes) noexcept nogil
cdef void free_journal(Core* core, Journal* journal) noexcept nogil
cdef const Event* last_event(Journal* journal, Event wanted) noexcept nogil


cdef inline int64_t position_in(uint64_t epoch, uint64_t number) noexcept nogil:
    return epoch << POSITION_BITS | min(number, (<uint64_t>1 << POSITION_BITS) - 1)


cdef inline int64_t position_of(Token* token) noexcept nogil:
    """What names it on its edge, in this run and in any other of the same inputs."""
    return position_in(token.caller.epoch, token.key)


cdef inline void jot(Core* core, Stream* stream, Event event) noexcept nogil:
    if is_recorded(stream):
        add_record(core, stream.journal, event, 0)


cdef inline const Event* scripted(Stream* stream, Event wanted) noexcept nogil:
    """The event of a replay that is like `wanted` in all but its detail, or NULL."""
    cdef const Event* found = last_event(stream.journal, wanted)
    return found if found != NULL and found.subject == wanted.subject else NULL


cdef inline bint lags(Journal* journal, int64_t now) noexcept nogil:
    """Whether the writer is so far behind that input must wait."""
    if journal.bytes > MOST_BYTES or journal.records.count > MOST_RECORDS:
        return True
    return journal.records.count > 0 and now - journal.records.first.at > MOST_AGE_NS
