# Makes and ends tokens, items and streams. Every function needs Core.lock; none needs the GIL.

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memset

from dflow._core.state cimport Core, Item, Payload, Reader, Stream, Token, Tokens, zeroed


cdef enum:
    MAX_SPARE = 4096  # records of one kind that a graph keeps for reuse


cdef Stream* open_stream(Core* core, Reader reader) noexcept nogil
cdef void cancel_stream(Core* core, Stream* stream) noexcept nogil
cdef void abandon_stream(Core* core, Stream* stream) noexcept nogil
cdef void free_stream(Core* core, Stream* stream) noexcept nogil

cdef Item* open_item(Core* core, Item* parent) noexcept nogil
cdef void finish_item(Core* core, Item* item) noexcept nogil
cdef void remove_item(Core* core, Item* item) noexcept nogil
cdef Item* next_in_order(Item* item) noexcept nogil
cdef bint may_grow(Core* core, Token* token, uint64_t outputs) noexcept nogil

cdef Token* blank_token(Core* core) noexcept nogil
cdef void free_parts(Core* core, Payload* payload) noexcept nogil
cdef void discard_all(Core* core, Token* tokens) noexcept nogil
cdef int64_t discard_doomed(Core* core, Tokens* tokens) noexcept nogil
cdef bint was_caught(Core* core, Token* token) noexcept nogil
cdef void free_spares(Core* core) noexcept nogil


cdef inline void clear_record(void* record, size_t size) noexcept nogil:
    """For 64 to 128 bytes. GCC makes one memset of that size a `rep stos`, which starts slowly."""
    memset(record, 0, 64)
    memset(<char*>record + 64, 0, size - 64)


cdef inline Payload* new_payload(Core* core, PyObject* owned) noexcept nogil:
    cdef Payload* payload = core.free_payloads
    if payload == NULL:
        payload = <Payload*>zeroed(sizeof(Payload))
    else:
        core.free_payloads = payload.next
        core.spare_payloads -= 1
    payload.object = owned
    payload.native = NULL
    payload.refs = 1
    payload.wrapped = payload.is_list = payload.shared = payload.is_listener = False
    return payload


cdef inline void free_payload(Core* core, Payload* payload) noexcept nogil:
    if core.spare_payloads == MAX_SPARE:
        free(payload)
        return
    payload.next = core.free_payloads
    core.free_payloads = payload
    core.spare_payloads += 1


cdef inline void release_payload(Core* core, Payload* payload) noexcept nogil:
    if payload == NULL:
        return
    payload.refs -= 1
    if payload.refs:
        return
    if payload.object != NULL or payload.native != NULL:
        payload.next = core.trash
        core.trash = payload
        core.trash_count += 1
        if payload.object == NULL:
            core.native_trash += 1
        return
    if payload.is_list:
        free_parts(core, payload)
    free_payload(core, payload)


cdef inline Token* new_token(Core* core) noexcept nogil:
    """A token that holds nothing. Its other fields are stale."""
    cdef Token* token = core.free_tokens
    if token == NULL:
        return <Token*>zeroed(sizeof(Token))
    core.free_tokens = token.next
    core.spare_tokens -= 1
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
    stream.refs -= 1
    if stream.refs == 0:
        free_stream(core, stream)


cdef inline void release_item(Core* core, Item* item) noexcept nogil:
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
        if core.spare_tokens == MAX_SPARE:
            free(token)
        else:
            token.next = core.free_tokens
            core.free_tokens = token
            core.spare_tokens += 1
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
    return (core.caught_count or core.voided) and was_caught(core, token)


cdef inline Item* first_in_order(Stream* stream) noexcept nogil:
    cdef Item* item = stream.top.first
    while item != NULL and item.first != NULL:
        item = item.first
    return item


cdef inline void stream_moved(Core* core, Stream* stream) noexcept nogil:
    if stream.holds_up:
        stream.holds_up = False
        core.release_held = True
