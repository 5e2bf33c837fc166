# Adds to a stream's journal, and looks events up in its script.

from libc.stdint cimport int64_t
from libc.stdlib cimport free

from dflow._core.system cimport df_now_ns, list_append, list_remove, zeroed


cdef Record* add_record(Core* core, Journal* journal, Event event, int64_t bytes) noexcept nogil:
    expect_locked(core)
    cdef Record* record = <Record*>zeroed(sizeof(Record))
    record.event, record.at = event, df_now_ns()
    list_append(&journal.records, record)
    add_bytes(core, journal, record, RECORD_BYTES + bytes)
    return record


cdef void add_bytes(Core* core, Journal* journal, Record* record, int64_t bytes) noexcept nogil:
    record.bytes += bytes
    journal.bytes += bytes
    if journal.listener != NULL and journal.bytes >= journal.worth_waking:
        call_later(core, journal.listener, False)
        journal.listener = NULL


cdef void free_journal(Core* core, Journal* journal) noexcept nogil:
    cdef Record* record
    while journal.records.first != NULL:
        record = journal.records.first
        list_remove(&journal.records, record)
        throw_away(core, record.messages)
        free(record)
    throw_away(core, journal.listener)
    free(journal.script)
    free(journal)


cdef const Event* last_event(Journal* journal, Event wanted) noexcept nogil:
    """Of that kind, stage and port: the last whose subject is not beyond `wanted`'s, or NULL."""
    cdef int64_t low = 0, high = journal.script_length, middle
    while low < high:
        middle = (low + high) // 2
        if compare_events(&journal.script[middle], &wanted) <= 0:
            low = middle + 1
        else:
            high = middle
    if low == 0:
        return NULL
    cdef const Event* found = &journal.script[low - 1]
    wanted.subject = found.subject
    return found if compare_events(found, &wanted) == 0 else NULL


cdef inline int64_t compare_events(const Event* first, const Event* second) noexcept nogil:
    if first.kind != second.kind:
        return first.kind - second.kind
    if first.stage != second.stage:
        return first.stage - second.stage
    if first.port != second.port:
        return first.port - second.port
    return first.subject - second.subject
