# A Channel's journal: adds its results, hands its records to the writer, and follows a script.

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from dflow._core.data cimport df_header
from dflow._core.engine cimport (
    BATCH_BYTES, ENDED_INPUT, INTERRUPTED, MOST_BYTES, RECEIVED, SENT, WANTS, WENT_UNREAD, Core,
    Event, Item, Journal, Record, Records, Stream, Token, Tokens, add_bytes, add_record,
    discard_all, drop_item, first_in_order, is_moving, is_readable, lane_of, leave, lock, new_token,
    next_in_order, position_in, scripted, throw_away, touch,
)
from dflow._core.system cimport df_now_ns, list_append, list_clear, list_remove, zeroed

from dflow.errors import NoResult

WANTED = WANTS


@cython.no_gc_clear
cdef class ChannelJournal(ChannelInput):
    cdef int64_t inputs_written, results_written  # the writer's own
    cdef bint is_peeking  # at the unread results, which their reader must not change meanwhile

    def record(self, recorder):
        """Before any input. `recorder` has `let_catch_up()` and `finish(waits)`."""
        cdef Journal* journal = <Journal*>zeroed(sizeof(Journal))
        self.recorder, journal.is_recording = recorder, True
        self.keep(journal)

    def follow(self, const int64_t[:, ::1] script not None):
        """Before any input: repeat these events, whose rows are sorted."""
        cdef Journal* journal = <Journal*>zeroed(sizeof(Journal))
        journal.script_length = script.shape[0]
        journal.script = <Event*>zeroed((1 + script.shape[0]) * sizeof(Event))
        for row in range(script.shape[0]):
            memcpy(&journal.script[row], &script[row, 0], sizeof(Event))
        self.keep(journal)

    cdef void keep(self, Journal* journal) noexcept:
        lock(self.core)  # a thread that closes the graph, or explains it, may be looking
        self.stream.journal = journal
        leave(self.core, False)

    def has_caught_up(self, int64_t results, int64_t wanted, bint was_at_rest):
        """In a replay: whether it has come as far since the last interrupt, or can go no further.

        So many `results` had been read, and so many `latest` values had come that are `wanted`.
        """
        cdef Stream* stream = self.stream
        lock(self.core)
        cdef bint is_stuck = not (is_moving(stream) or is_readable(stream))
        cdef bint is_as_far = (
            stream.journal.results >= results and stream.journal.wanted >= wanted
            and (is_at_rest(stream) or not was_at_rest)
        )
        leave(self.core, True)
        return is_as_far or is_stuck

    def seconds_to_write(self, listener, double patience):
        """How long the writer may sleep, or None for ever. `listener` is called to end that."""
        cdef Journal* journal = self.stream.journal
        cdef double seconds = -1
        Py_INCREF(listener)
        lock(self.core)
        throw_away(self.core, journal.listener)
        journal.listener = <PyObject*>listener
        journal.worth_waking = BATCH_BYTES if journal.records.count else 0
        if journal.bytes >= BATCH_BYTES:
            seconds = 0
        elif journal.records.count:
            seconds = max(0.0, patience - (df_now_ns() - journal.records.first.at) / 1e9)
        leave(self.core, False)
        return None if seconds < 0 else seconds

    def take_messages(self, channels, int64_t epoch):
        """The next few, each as the arguments of MCAP's `add_message`. None if no record is left.

        `channels` has an id for each key of `store_value`, and `epoch` is when the clock read 0.
        """
        cdef Journal* journal = self.stream.journal
        cdef Records taken
        cdef Record* record
        cdef int64_t bytes = 0
        list_clear(&taken)
        lock(self.core)
        cdef bint is_empty = journal.records.count == 0
        while journal.records.first != NULL and bytes < BATCH_BYTES:
            record = journal.records.first
            if record.event.kind == RECEIVED and record.messages == NULL:
                break
            list_remove(&journal.records, record)
            list_append(&taken, record)
            bytes += record.bytes
        journal.bytes -= bytes
        touch(lane_of(self.entrance.source, self.stream))
        leave(self.core, True)
        return None if is_empty else as_messages(self, &taken, channels, epoch)

    def stop_recording(self):
        """Add the results that are unread, and then nothing more. Says whether the stream ended."""
        cdef Journal* journal = self.stream.journal
        cdef Item* item
        cdef Record* record
        cdef Record* first = NULL
        lock(self.core)
        cdef bint is_complete = self.stream.is_complete and not self.was_cut
        item = first_in_order(self.stream.sender) if journal.is_recording else NULL
        while item != NULL and item.live == 0 and not item.cut:
            if item.results.count:
                record = add_record(self.core, journal, Event(RECEIVED, 0, 0, 0, 0), 0)
                first = record if first == NULL else first
                record.unread = copy_results(self.core, item)
            item = next_in_order(item)
        journal.is_recording, self.is_peeking = False, first != NULL
        touch(lane_of(self.entrance.source, self.stream))
        leave(self.core, True)
        while first != NULL:
            record, first = first, first.next
            store_copies(self, record, record.unread)
        return is_complete


cdef list as_messages(ChannelJournal self, Records* taken, object channels, int64_t epoch):
    """Events travel together, except that one which a replay acts on keeps its place."""
    cdef Record* record
    cdef Event event
    cdef int64_t sequence
    cdef object at = None
    cdef bytearray events = bytearray()
    cdef list messages = []
    while taken.first != NULL:
        record = taken.first
        event, at = record.event, epoch + record.at
        list_remove(taken, record)
        stored = None if record.messages == NULL else <object>record.messages
        free(record)
        if stored is None:
            events += (<char*>&event)[:sizeof(Event)]
            if event.kind == INTERRUPTED or event.kind == ENDED_INPUT:
                messages.append(message_of_events(events, channels, at))
                events = bytearray()
            continue
        Py_DECREF(stored)
        if event.kind == SENT:
            sequence, self.inputs_written = self.inputs_written, self.inputs_written + 1
        else:
            sequence, self.results_written = self.results_written, self.results_written + 1
        for key, data in <list>stored:
            messages.append((channels[key], at, data, at, sequence & 0xFFFFFFFF))
    if events:
        messages.append(message_of_events(events, channels, at))
    return messages


cdef tuple message_of_events(bytearray events, object channels, object at):
    key, data = store_value(EVENTS, np.frombuffer(events, np.int64).reshape(-1, 5), NULL)
    return channels[key], at, data, at, 0


cdef Token* copy_results(Core* core, Item* item) noexcept nogil:
    cdef Token* token = item.results.first
    cdef Token* copy
    cdef Tokens copies
    list_clear(&copies)
    while token != NULL:
        copy = new_token(core)
        copy.kind, copy.port, copy.origin = token.kind, token.port, token.origin
        copy.header, copy.payload = token.header, token.payload
        if copy.payload != NULL:
            copy.payload.refs += 1
        list_append(&copies, copy)
        token = token.next
    return copies.first


cdef int store_copies(ChannelJournal self, Record* record, Token* copies) except -1:
    cdef bint is_error = False
    result = None
    try:
        result = read_results(self.entrance, copies, &is_error)
    finally:
        store_result(self, record, result, is_error, &copies.header)
        lock(self.core)
        discard_all(self.core, copies)
        leave(self.core, False)
    return 0


cdef int store_result(
    ChannelJournal self, Record* record, object result, bint is_error, const df_header* header
) except -1:
    """Without the lock. The record is completed whatever happens, as the writer waits for it."""
    cdef list messages = []
    cdef int64_t bytes = 0
    cdef int port, outputs = self.core.graph.outputs
    try:
        if is_error:
            topic = ABSENCES if isinstance(result, NoResult) else FAILURES
            messages.append(store_value(topic, describe_error(result), header))
        for port in range(0 if is_error else outputs):
            value = result if outputs == 1 else result[port]
            if value is not SKIP:
                messages.append(store_value(FIRST_OUTPUT - port, value, header))
                bytes += len((<tuple>messages[-1])[1])
    except Exception as error:
        messages = [store_value(UNSTORABLE, outcomes.summary(error), header)]
        if is_interrupt(error):
            raise
    finally:
        Py_INCREF(messages)
        lock(self.core)
        record.messages = <PyObject*>messages
        add_bytes(self.core, self.stream.journal, record, bytes)
        leave(self.core, False)
    return 0


cpdef str describe_error(object error):
    """What is the same whenever the same input fails in the same way, which its id is not."""
    if isinstance(error, NoResult):
        return f"{error.node!r} {error.reason} it"
    if error.__cause__ is None:
        return f"{error.node!r} gave the return code {error.error_code}"
    return f"{error.node!r} raised {outcomes.summary(error.__cause__)}"


cdef bint is_hidden(Core* core, Stream* stream, Item* item) noexcept nogil:
    """In a replay, drop the next result if the recorded run's reader never had it."""
    cdef int64_t number = stream.journal.results + 1
    cdef const Event* interrupt = scripted(stream, Event(INTERRUPTED, 0, 0, stream.epoch, 0))
    cdef Event unread = Event(WENT_UNREAD, 0, 0, position_in(stream.epoch, number), 0)
    if scripted(stream, unread) == NULL and (interrupt == NULL or number <= interrupt.detail):
        return False
    stream.journal.results = number
    drop_item(core, item)
    return True


cdef object collect_and_record(ChannelJournal self, Item* item, bint* is_error):
    """As `Entrance.collect`. A result is stored before its reader has it, and could change it."""
    cdef Journal* journal = self.stream.journal
    cdef df_header header = item.results.first.header
    cdef Record* record = NULL
    cdef bint is_peeking = self.is_peeking
    journal.results += 1
    if journal.is_recording:
        record = add_record(self.core, journal, Event(RECEIVED, 0, 0, 0, 0), 0)
    cdef bint is_far_behind = journal.bytes > 4 * MOST_BYTES
    result = None
    try:
        result = self.entrance.collect(item, is_error)
    finally:
        if record != NULL:
            store_result(self, record, result, is_error[0], &header)
    if is_peeking or is_far_behind:
        self.recorder.let_catch_up()
    return result
