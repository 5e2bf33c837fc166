"""Keeps account of every transaction, from admission until its results are read."""

from libc.string cimport memset

from dflow._core.state cimport (
    FETCH, MAP, ON_ADMISSION, ON_RESULT, SAW_DROP, SAW_ERROR, SAW_VALUE, VALUE, WHOLE_CREDIT,
    output_bit, pop_after, wake_callers,
)

__all__ = []


cdef Stream* open_stream(Core* core, Reader reader) noexcept nogil:
    """A stream with one reference, which the reader gives up through abandon_stream."""
    cdef size_t size = sizeof(Stream) + core.counter_count * sizeof(uint64_t)
    cdef Stream* stream = core.free_streams
    if stream == NULL:
        stream = <Stream*>zeroed(size)
    else:
        core.free_streams = stream.next
        core.spare_streams -= 1
        memset(stream, 0, size)
    core.serial += 1
    stream.serial = core.serial
    stream.counters = <uint64_t*>(stream + 1)
    stream.top.stream = stream
    stream.reader = reader
    stream.refs = stream.limit = 1
    stream.next = core.streams
    if stream.next != NULL:
        stream.next.prev = stream
    core.streams = stream
    return stream


cdef void free_stream(Core* core, Stream* stream) noexcept nogil:
    if stream.prev == NULL:
        core.streams = stream.next
    else:
        stream.prev.next = stream.next
    if stream.next != NULL:
        stream.next.prev = stream.prev
    if core.spare_streams == MAX_SPARE:
        free(stream)
        return
    stream.next = core.free_streams
    core.free_streams = stream
    core.spare_streams += 1


cdef void tell_listener(Core* core, Stream* stream) noexcept nogil:
    cdef Payload* payload = new_payload(core, stream.listener)
    stream.listener = NULL
    payload.is_listener = True
    core.listeners_due += 1
    release_payload(core, payload)


cdef void cancel_stream(Core* core, Stream* stream) noexcept nogil:
    """Doom its tokens and wake its reader. The caller then purges the stages."""
    stream.cancelled = True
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
    if core.solo == stream:
        core.solo = NULL
        core.epoch += 1
    stream_moved(core, stream)
    release_stream(core, stream)


cdef Item* open_item(Core* core, Item* parent) noexcept nogil:
    """A last child of `parent`. Nothing keeps it live yet: the caller must."""
    cdef Item* item = core.free_items
    cdef Stream* stream = parent.stream
    if item == NULL:
        item = <Item*>zeroed(sizeof(Item))
    else:
        core.free_items = item.next
        core.spare_items -= 1
        clear_record(item, sizeof(Item))
    item.stream = stream
    item.parent = parent
    item.prev = parent.last
    if item.prev == NULL:
        parent.first = item
    else:
        item.prev.next = item
    parent.last = item
    parent.live += 1
    if parent == &stream.top:
        stream.transactions += 1
        stream.refs += 1
    return item


cdef inline void count_outcome(Core* core, Item* item) noexcept nogil:
    core.in_flight -= 1
    if item.cut:
        core.cancelled += 1
    elif item.outcome & SAW_ERROR:
        core.failed += 1
    elif item.outcome & SAW_VALUE:
        core.delivered += 1
    elif item.outcome & SAW_DROP:
        core.dropped += 1
    else:
        core.skipped += 1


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
        unread = item.results != NULL or item.first != NULL or (item.cut and stream.reader == MAP)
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
    if item.results != NULL:
        discard_all(core, item.results)
    if item.prev == NULL:
        parent.first = item.next
    else:
        item.prev.next = item.next
    if item.next == NULL:
        parent.last = item.prev
    else:
        item.next.prev = item.prev
    if core.spare_items == MAX_SPARE:
        free(item)
    else:
        item.next = core.free_items
        core.free_items = item
        core.spare_items += 1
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
    while item.first != NULL:
        item = item.first
    return item


cdef bint may_grow(Core* core, Token* token, uint64_t outputs) noexcept nogil:
    """Whether the token's reader has room for more results on `outputs` (bits)."""
    cdef Stream* stream = token.stream
    cdef int output
    if token.item == NULL:
        return True
    if stream.reader == FETCH:
        for output in range(core.outputs):
            if core.unread[output] >= stream.limit and outputs & output_bit(output):
                return False
    # The item that the reader waits for always has room.
    return stream.backlog < stream.limit or first_in_order(stream) == token.item


cdef Token* blank_token(Core* core) noexcept nogil:
    """The start of results that no input asked for: a timer's, a flush's, a stream node's."""
    cdef Token* token = new_token(core)
    token.stream = core.solo if core.solo != NULL else core.feed
    token.item = open_item(core, &token.stream.top)
    token.item.live = 1
    core.serial += 1
    token.transaction = core.serial
    token.key = core.serial | <uint64_t>1 << 63  # pairs with no fed transaction
    token.credit = WHOLE_CREDIT
    token.kind = VALUE
    token.origin = 0
    memset(&token.header, 0, sizeof(token.header))
    return token


cdef void free_parts(Core* core, Payload* payload) noexcept nogil:
    discard_all(core, payload.parts)
    payload.parts = NULL


cdef void discard_all(Core* core, Token* tokens) noexcept nogil:
    cdef Token* following
    while tokens != NULL:
        following = tokens.next
        discard(core, tokens)
        tokens = following


cdef int64_t discard_doomed(Core* core, Tokens* tokens) noexcept nogil:
    """Returns how many of those discarded were values."""
    cdef Token* before = NULL
    cdef Token* token = tokens.head
    cdef Token* following
    cdef int64_t values = 0
    while token != NULL:
        following = token.next
        if is_doomed(core, token):
            values += token.kind == VALUE
            discard(core, pop_after(tokens, before))
        else:
            before = token
        token = following
    return values


cdef bint was_caught(Core* core, Token* token) noexcept nogil:
    """Whether an exception or a recovery has removed this fed transaction, so that it fails."""
    cdef int low = 0, high = core.caught_count, middle
    if token.stream != NULL and token.stream.reader != FETCH:
        return False
    while low < high:
        middle = (low + high) // 2
        if core.caught[middle] < token.header.transaction_id:
            low = middle + 1
        else:
            high = middle
    if low == core.caught_count or core.caught[low] != token.header.transaction_id:
        if token.stream == NULL or token.transaction > core.voided:
            return False
    if token.item != NULL:
        token.item.outcome |= SAW_ERROR
    return True


cdef void free_spares(Core* core) noexcept nogil:
    cdef void* record
    while core.free_tokens != NULL:
        record = core.free_tokens
        core.free_tokens = core.free_tokens.next
        free(record)
    while core.free_payloads != NULL:
        record = core.free_payloads
        core.free_payloads = core.free_payloads.next
        free(record)
    while core.free_items != NULL:
        record = core.free_items
        core.free_items = core.free_items.next
        free(record)
    while core.free_streams != NULL:
        record = core.free_streams
        core.free_streams = core.free_streams.next
        free(record)
