# Makes and ends tokens, items and streams. Every function needs Core.lock; none needs the GIL.

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from dflow._core.system cimport expect, give_spare, list_prepend, take_spare

cdef void open_ledger(Core* core) noexcept nogil
cdef void close_ledger(Core* core) noexcept nogil

cdef Stream* open_stream(Core* core, ReaderKind reader) noexcept nogil
cdef void cancel_stream(Core* core, Stream* stream) noexcept nogil
cdef void abandon_stream(Core* core, Stream* stream) noexcept nogil
cdef void free_stream(Core* core, Stream* stream) noexcept nogil

cdef Item* open_item(Core* core, Item* parent) noexcept nogil
cdef void finish_item(Core* core, Item* item) noexcept nogil
cdef void remove_item(Core* core, Item* item) noexcept nogil
cdef Item* next_in_order(Item* item) noexcept nogil
cdef bint may_grow(Core* core, Token* token, uint64_t outputs) noexcept nogil

cdef Token* blank_token(Core* core) noexcept nogil
cdef void discard_all(Core* core, Token* first) noexcept nogil  # and those after it
cdef int64_t discard_doomed(Core* core, Tokens* tokens) noexcept nogil
cdef inline Payload* new_payload(Core* core, PyObject* owned) noexcept nogil:
    expect_locked(core)
    cdef Payload* payload = <Payload*>take_spare(&core.ledger.spare_payloads)
    payload.object = owned
    payload.native = NULL
    payload.refs = 1
    payload.wrapped = payload.is_list = payload.shared = payload.is_listener = False
    return payload


cdef inline void release_payload(Core* core, Payload* payload) noexcept nogil:
    """Releasing a value may run any code, so the last reference only puts it in the trash."""
    expect_locked(core)
    if payload == NULL:
        return
    expect(payload.refs > 0, b"a payload is released once too often")
    payload.refs -= 1
    if payload.refs:
        return
    if payload.object != NULL:
        list_prepend(&core.trash.objects, payload)
    elif payload.native != NULL:
        list_prepend(&core.trash.natives, payload)
    else:
        if payload.is_list:
            discard_all(core, payload.parts)
        give_spare(&core.ledger.spare_payloads, payload)


cdef inline Token* new_token(Core* core) noexcept nogil:
    """A token that holds nothing. Its other fields are stale."""
    expect_locked(core)
    cdef Token* token = <Token*>take_spare(&core.ledger.spare_tokens)
    token.next = token.partner = NULL
    token.payload = NULL
    token.item = NULL
    token.stream = NULL
    return token


cdef inline Token* derive(Core* core, Token* source) noexcept nogil:
    """A token in the same place as `source`, with no payload."""
    cdef Token* token = new_token(core)
    token.stream = source.stream
    token.item = source.item
    if token.item != NULL:
        token.item.live += 1
    else:
        token.stream.refs += 1
    token.transaction = source.transaction
    token.key = source.key
    token.credit = source.credit
    token.kind = source.kind
    token.origin = source.origin
    token.header = source.header
    return token


cdef inline Token* clone(Core* core, Token* source) noexcept nogil:
    cdef Token* token = derive(core, source)
    token.payload = source.payload
    if token.payload != NULL:
        token.payload.refs += 1
    return token


cdef inline void release_stream(Core* core, Stream* stream) noexcept nogil:
    expect_locked(core)
    expect(stream.refs > 0, b"a stream is released once too often")
    stream.refs -= 1
    if stream.refs == 0:
        free_stream(core, stream)


cdef inline void release_item(Core* core, Item* item) noexcept nogil:
    expect_locked(core)
    expect(item.live > 0, b"an item is released once too often")
    item.live -= 1
    if item.live == 0:
        finish_item(core, item)


cdef inline void retire(Core* core, Token* token) noexcept nogil:
    """Take the token out of flight. It keeps its payload and header."""
    cdef Item* item = token.item
    cdef Stream* stream = token.stream
    token.item = NULL
    token.stream = NULL
    if item != NULL:
        release_item(core, item)
    elif stream != NULL:
        release_stream(core, stream)


cdef inline void discard(Core* core, Token* token) noexcept nogil:
    """Free a token and its partners."""
    cdef Token* partner
    while token != NULL:
        partner = token.partner
        release_payload(core, token.payload)
        retire(core, token)
        give_spare(&core.ledger.spare_tokens, token)
        token = partner


cdef inline void strip(Core* core, Token* token) noexcept nogil:
    """Free the token's payload and partners, and keep its place."""
    release_payload(core, token.payload)
    discard(core, token.partner)
    token.payload = NULL
    token.partner = NULL


cdef inline bint is_doomed(Core* core, Token* token) noexcept nogil:
    """Whether all of its transaction is being removed, so that it needs no marker."""
    if token.stream.cancelled:
        return True
    return (core.feed.caught_count or core.feed.voided) and was_caught(core, token)


cdef inline Item* first_in_order(Stream* stream) noexcept nogil:
    cdef Item* item = stream.top.children.first
    while item != NULL and item.children.first != NULL:
        item = item.children.first
    return item


cdef inline void stream_moved(Core* core, Stream* stream) noexcept nogil:
    if stream.holds_up:
        stream.holds_up = False
        core.agenda.release_held = True
