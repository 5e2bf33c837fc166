# Keeps account of every transaction, from admission until its results are read.

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from dflow._core.system cimport (
    CHECKED, clear_record, expect, free_spares, give_spare, list_append, list_prepend, list_remove,
    poke, take_spare,
)


# How many records all the graphs of the process have in use. Only a checked build counts.
cdef struct Census:
    int64_t tokens, payloads, items, streams


cdef Census census


def live_records():
    """In a checked build, how many records of each kind are in use. Otherwise None."""
    return census if CHECKED else None


cdef void open_ledger(Core* core) noexcept nogil:
    cdef Ledger* ledger = &core.ledger
    ledger.spare_tokens.size, ledger.spare_tokens.live = sizeof(Token), &census.tokens
    ledger.spare_payloads.size, ledger.spare_payloads.live = sizeof(Payload), &census.payloads
    ledger.spare_items.size, ledger.spare_items.live = sizeof(Item), &census.items
    ledger.spare_streams.size = sizeof(Stream) + core.graph.counter_count * sizeof(uint64_t)
    ledger.spare_streams.live = &census.streams


cdef void close_ledger(Core* core) noexcept nogil:
    """Needs no lock, since no other thread is left."""
    free_spares(&core.ledger.spare_tokens)
    free_spares(&core.ledger.spare_payloads)
    free_spares(&core.ledger.spare_items)
    free_spares(&core.ledger.spare_streams)


cdef Stream* open_stream(Core* core, ReaderKind reader) noexcept nogil:
    """A stream with one reference, which the reader gives up through abandon_stream."""
    expect_locked(core)
    cdef Stream* stream = <Stream*>take_spare(&core.ledger.spare_streams)
    memset(stream, 0, core.ledger.spare_streams.size)
    core.ledger.serial += 1
    stream.serial = core.ledger.serial
    stream.counters = <uint64_t*>(stream + 1)
    stream.top.stream = stream
    stream.reader = reader
    stream.refs = stream.limit = 1
    list_prepend(&core.ledger.streams, stream)
    return stream


cdef void free_stream(Core* core, Stream* stream) noexcept nogil:
    list_remove(&core.ledger.streams, stream)
    give_spare(&core.ledger.spare_streams, stream)


cdef void tell_listener(Core* core, Stream* stream) noexcept nogil:
    cdef Payload* payload = new_payload(core, stream.listener)
    stream.listener = NULL
    payload.is_listener = True
    core.trash.listeners += 1
    release_payload(core, payload)


cdef void cancel_stream(Core* core, Stream* stream) noexcept nogil:
    """Doom its tokens and wake its reader. The caller then purges the stages."""
    expect_locked(core)
    poke(&stream.cancelled, True)  # a relay may be looking
    wake_callers(core, stream, ON_RESULT | ON_ADMISSION)
    if stream.listener != NULL:
        tell_listener(core, stream)


cdef void abandon_stream(Core* core, Stream* stream) noexcept nogil:
    """Drop its unread results and the reader's reference."""
    cdef Item* item = first_in_order(stream)
    cdef Item* following
    stream.abandoned = True
    while item != NULL:
        following = next_in_order(item)
        if item.live == 0:
            remove_item(core, item)
        item = following
    if core.ledger.solo == stream:
        core.ledger.solo = NULL
        core.ledger.epoch += 1
    stream_moved(core, stream)
    release_stream(core, stream)


cdef Item* open_item(Core* core, Item* parent) noexcept nogil:
    """A last child of `parent`. Nothing keeps it live yet: the caller must."""
    expect_locked(core)
    cdef Item* item = <Item*>take_spare(&core.ledger.spare_items)
    cdef Stream* stream = parent.stream
    clear_record(item, sizeof(Item))
    item.stream = stream
    item.parent = parent
    list_append(&parent.children, item)
    parent.live += 1
    if parent == &stream.top:
        stream.transactions += 1
        stream.refs += 1
    return item


cdef inline void count_outcome(Core* core, Item* item) noexcept nogil:
    core.totals.in_flight -= 1
    if item.cut:
        core.totals.cancelled += 1
    elif item.outcome & SAW_ERROR:
        core.totals.failed += 1
    elif item.outcome & SAW_VALUE:
        core.totals.delivered += 1
    elif item.outcome & SAW_DROP:
        core.totals.dropped += 1
    else:
        core.totals.skipped += 1


cdef void finish_item(Core* core, Item* item) noexcept nogil:
    """Its last token or child has gone."""
    cdef Stream* stream = item.stream
    cdef Item* parent
    cdef bint unread
    stream.refs += 1
    while True:
        parent = item.parent
        parent.outcome |= item.outcome
        item.cut = stream.cancelled
        if item.counted:
            count_outcome(core, item)
        stream.backlog += 1
        # A map must stop at a cancelled item, not pass over it.
        unread = item.results.count or item.children.count or (item.cut and stream.reader == MAP)
        if stream.abandoned or not unread:
            remove_item(core, item)
        parent.live -= 1
        if parent == &stream.top or parent.live:
            break
        item = parent
    if stream.reader == MAP:
        wake_callers(core, stream, ON_RESULT)
    elif stream.reader != FETCH and stream.top.live == 0:
        wake_callers(core, stream, ON_RESULT)
        if stream.listener != NULL:
            tell_listener(core, stream)
    stream_moved(core, stream)
    release_stream(core, stream)


cdef void remove_item(Core* core, Item* item) noexcept nogil:
    """Free an item that is done and has no children, with any results still on it."""
    cdef Item* parent = item.parent
    cdef Stream* stream = item.stream
    expect_locked(core)
    expect(not item.live and not item.children.count, b"an item is freed before it is done")
    if item.results.count:
        discard_all(core, item.results.first)
    list_remove(&parent.children, item)
    give_spare(&core.ledger.spare_items, item)
    stream.backlog -= 1
    stream_moved(core, stream)
    if parent == &stream.top:
        stream.transactions -= 1
        release_stream(core, stream)


cdef Item* next_in_order(Item* item) noexcept nogil:
    """The item whose results follow this one's, or NULL."""
    if item.next == NULL:
        return NULL if item.parent == &item.stream.top else item.parent
    item = item.next
    while item.children.first != NULL:
        item = item.children.first
    return item


cdef bint may_grow(Core* core, Token* token, uint64_t outputs) noexcept nogil:
    """Whether the token's reader has room for more results on `outputs` (bits)."""
    cdef Stream* stream = token.stream
    cdef int output
    if token.item == NULL:
        return True
    if stream.reader == FETCH:
        for output in range(core.graph.outputs):
            if core.feed.unread[output] >= stream.limit and outputs & output_bit(output):
                return False
    # The item that the reader waits for always has room.
    return stream.backlog < stream.limit or first_in_order(stream) == token.item


cdef Token* blank_token(Core* core) noexcept nogil:
    """The start of results that no input asked for: a timer's, a flush's, a stream node's."""
    cdef Token* token = new_token(core)
    token.stream = core.ledger.solo if core.ledger.solo != NULL else core.feed.stream
    token.item = open_item(core, &token.stream.top)
    token.item.live = 1
    core.ledger.serial += 1
    token.transaction = core.ledger.serial
    token.key = core.ledger.serial | <uint64_t>1 << 63  # pairs with no fed transaction
    token.credit = WHOLE_CREDIT
    token.kind = VALUE
    token.origin = 0
    memset(&token.header, 0, sizeof(token.header))
    return token


cdef void discard_all(Core* core, Token* first) noexcept nogil:
    cdef Token* following
    while first != NULL:
        following = first.next
        discard(core, first)
        first = following


cdef int64_t discard_doomed(Core* core, Tokens* tokens) noexcept nogil:
    """Returns how many of those discarded were values."""
    cdef Token* token = tokens.first
    cdef Token* following
    cdef int64_t values = 0
    while token != NULL:
        following = token.next
        if is_doomed(core, token):
            values += token.kind == VALUE
            list_remove(tokens, token)
            discard(core, token)
        token = following
    return values
