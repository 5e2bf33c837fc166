"""Makes sets of one message from each input of a node.

Messages belong together when they have the same position in the same stream, or, when aligning,
the same transaction id and data label. Markers have positions too, so they never shift a pairing.
"""

cimport cython
from cpython.ref cimport Py_INCREF, PyObject
from libc.stdint cimport UINT64_MAX, int64_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memset

from dflow._core.ledger cimport derive, discard, discard_all, is_doomed, release_payload, strip
from dflow._core.probes cimport note
from dflow._core.stage cimport Stage, clock, made_room, send, set_timer, touch
from dflow._core.stages.node cimport is_boundary
from dflow._core.state cimport (
    DROPPED, NEVER, SKIPPED, VALUE, Payload, Token, Tokens, append, pop, scramble, zeroed,
)
from dflow._core.trace cimport DROPPED_ONE, is_tracing

from dflow.errors import FLOW_FUNC_ERR_DATA_ALIGN_FAILED

__all__ = ["Join"]


cdef int NOT_ALIGNED = FLOW_FUNC_ERR_DATA_ALIGN_FAILED

cdef enum:
    BY_AGE = 0
    BY_KEY = 1


# A set that is still missing an input.
cdef struct Group:
    Group* chain  # in its hash bucket, oldest first
    Group* before[2]  # by age, and by key when aligning
    Group* after[2]
    uint64_t stream, key, label
    int64_t born
    int missing
    Token* marker  # the greatest so far: the set will not run
    Token** tokens  # by port
    bint* seen
    Tokens trailers  # markers with EOS or SEG that must follow it


cdef struct Port:
    int64_t held
    Payload* newest  # not NULL for a `latest` input


@cython.final
cdef class Join(Stage):
    """Feeds one node, whose queue of `depth` it shares: no second queue hides here.

    `latest` maps such inputs to their defaults. `limit` bounds each input of a lossy node.
    `same_rate` says that all inputs carry the same markers for items further upstream.
    `align` is None or (most groups, seconds or None, whether to drop an incomplete group).
    """

    cdef Port* ports
    cdef int lead, paired
    cdef int64_t limit
    cdef bint same_rate
    cdef public bint keeps_boundaries  # as a QueueStage's
    cdef Tokens due  # sets that lack only their `latest` inputs; empty once the graph has settled

    cdef Group** buckets
    cdef uint64_t mask
    cdef int64_t groups
    cdef Group* first[2]
    cdef Group* last[2]
    cdef Group* spare

    cdef int64_t cache, patience
    cdef bint dropout

    def __init__(self, name, int inputs, *, depth, limit, dict latest, same_rate, align):
        super().__init__(name, inputs, 1)
        self.depth = depth
        self.limit = limit or 0
        self.same_rate = same_rate
        self.ports = <Port*>zeroed(inputs * sizeof(Port))
        self.lead = min(set(range(inputs)) - set(latest))
        self.paired = inputs - len(latest)
        self.mask = 15
        self.buckets = <Group**>zeroed((self.mask + 1) * sizeof(Group*))
        for port, default in latest.items():
            self.ports[range(inputs)[port]].newest = lasting_payload(default)
        self.patience = NEVER
        if align is not None:
            self.cache, seconds, self.dropout = align
            if seconds is not None:
                self.patience = round(seconds * 1e9)

    def __dealloc__(self):
        cdef Group* group
        while self.spare != NULL:
            group, self.spare = self.spare, self.spare.chain
            free(group)
        free(self.buckets)
        free(self.ports)

    cdef bint has_room(self, int port) noexcept nogil:
        cdef void* node = self.outlets[0].edges[0].stage
        cdef int64_t held = 0 if self.cache else self.ports[port].held
        if self.ports[port].newest != NULL:
            return True
        if self.limit:
            return held < self.limit
        if held + self.due.count + (<Stage>node).queued < self.depth:
            return True
        (<Stage>node).was_full = True
        return False

    cdef void advance(self) noexcept nogil:
        cdef Token* token
        while self.due.head != NULL:
            token = pop(&self.due)
            if token.kind == VALUE:
                self.add_newest(token)
            send(self.core, self.outlets, token)
        made_room(self)

    cdef inline void pass_on(self, Token* token) noexcept nogil:
        """A `latest` input is read only after all that came at the same instant has arrived."""
        if self.paired == self.inputs:
            send(self.core, self.outlets, token)
        else:
            append(&self.due, token)
            touch(self)

    cdef void pass_in_turn(self, Token* marker, uint64_t key) noexcept nogil:
        """If the marker is a boundary, it waits for the last set before `key` that may yet run."""
        cdef Group* group = self.first[BY_AGE]
        cdef Group* host = NULL
        while self.keeps_boundaries and is_boundary(marker) and group != NULL:
            if group.stream == marker.stream.serial and group.key < key and group.marker == NULL:
                if group.seen[self.lead] and (host == NULL or host.key < group.key):
                    host = group
            group = group.after[BY_AGE]
        if host == NULL:
            self.pass_on(marker)
        else:
            append(&host.trailers, marker)

    cdef void add_newest(self, Token* lead) noexcept nogil:
        cdef Token* token
        cdef int port
        for port in range(self.inputs):
            if self.ports[port].newest != NULL:
                token = derive(self.core, lead)
                token.port = port
                token.header.ret_code = 0
                token.payload = self.ports[port].newest
                token.payload.refs += 1
                token.partner, lead.partner = lead.partner, token

    cdef void accept(self, int port, Token* token) noexcept nogil:
        cdef Payload* newest = self.ports[port].newest
        if newest == NULL:
            self.add(port, token)
            return
        if token.payload != NULL and token.header.ret_code == 0:
            self.ports[port].newest, token.payload = token.payload, newest
            if not self.ports[port].newest.shared:
                self.ports[port].newest.shared = True
        discard(self.core, token)

    cdef void mark(self, int port, Token* token) noexcept nogil:
        if self.ports[port].newest != NULL:
            discard(self.core, token)
        elif token.key:
            self.add(port, token)
        elif port == self.lead:
            self.pass_in_turn(token, UINT64_MAX)
        elif self.same_rate or token.kind <= SKIPPED:
            discard(self.core, token)
        else:
            token.credit = 0  # the lead's tokens account for the transaction
            self.pass_in_turn(token, UINT64_MAX)

    cdef void add(self, int port, Token* token) noexcept nogil:
        cdef Group* group = self.find(port, token)
        group.seen[port] = True
        group.missing -= 1
        token.port = port
        if token.kind != VALUE:
            self.spoil(group, token)
        elif group.marker != NULL:
            self.keep_place(group, token)
        else:
            group.tokens[port] = token
            self.ports[port].held += 1
            self.max_queued = max(self.max_queued, self.ports[port].held)
        if group.missing == 0:
            self.complete(group)
        elif self.cache and self.groups > self.cache:
            self.evict(self.first[BY_KEY])

    cdef void keep_place(self, Group* group, Token* token) noexcept nogil:
        """Of a set that will not run, keep only the place of its lead."""
        if token.port == self.lead:
            strip(self.core, token)
            token.kind = SKIPPED
            group.tokens[self.lead] = token
        else:
            discard(self.core, token)

    cdef void spoil(self, Group* group, Token* marker) noexcept nogil:
        cdef Token* token
        cdef int port
        for port in range(self.inputs):
            token = group.tokens[port]
            if token != NULL and token.kind == VALUE:
                group.tokens[port] = NULL
                self.ports[port].held -= 1
                self.keep_place(group, token)
                made_room(self)
        if marker.port == self.lead and group.tokens[self.lead] == NULL:
            group.tokens[self.lead] = derive(self.core, marker)
        if group.marker == NULL or marker.kind > group.marker.kind:
            marker, group.marker = group.marker, marker
        discard(self.core, marker)

    cdef void complete(self, Group* group) noexcept nogil:
        cdef Token* lead = group.tokens[self.lead]
        cdef Token* marker = group.marker
        cdef Tokens trailers = group.trailers
        cdef uint64_t key = group.key
        cdef Token* token
        cdef int port
        if marker != NULL:
            lead.kind, lead.origin = marker.kind, marker.origin
            lead.header.ret_code = marker.header.ret_code
            lead.payload, marker.payload = marker.payload, NULL
            discard(self.core, marker)
        else:
            for port in range(self.inputs - 1, -1, -1):
                token = group.tokens[port]
                self.ports[port].held -= token != NULL
                if token != NULL and token != lead:
                    token.partner, lead.partner = lead.partner, token
            if self.limit:
                made_room(self)
        self.remove(group)
        if marker == NULL:
            self.pass_on(lead)
        else:
            self.pass_in_turn(lead, key)
        while trailers.head != NULL:
            self.pass_in_turn(pop(&trailers), key)

    cdef Token* any_token(self, Group* group) noexcept nogil:
        cdef int port
        for port in range(self.inputs):
            if group.tokens[port] != NULL:
                return group.tokens[port]
        return group.marker

    cdef void evict(self, Group* group) noexcept nogil:
        """Give up on an aligned group: drop it, or fill its gaps with an error code."""
        cdef Token* present = self.any_token(group)
        cdef Token* token
        cdef int port
        for port in range(self.inputs):
            if not group.seen[port] and self.ports[port].newest == NULL:
                token = derive(self.core, present)
                token.kind = VALUE
                token.port = port
                token.credit = 0
                token.origin = self.index
                token.header.ret_code = NOT_ALIGNED
                if group.marker != NULL:
                    self.keep_place(group, token)
                else:
                    group.tokens[port] = token
                    self.ports[port].held += 1
        if self.dropout and group.marker == NULL:
            self.dropped += 1
            if is_tracing():
                note(self, DROPPED_ONE, present, 1)
            token = derive(self.core, present)
            token.kind = DROPPED
            token.port = -1
            token.origin = self.index
            self.spoil(group, token)
        self.complete(group)

    cdef void expire(self, int64_t now) noexcept nogil:
        while self.first[BY_AGE] != NULL and now - self.first[BY_AGE].born >= self.patience:
            self.evict(self.first[BY_AGE])
        if self.first[BY_AGE] != NULL:
            set_timer(self, self.first[BY_AGE].born + self.patience)

    cdef void purge(self) noexcept nogil:
        cdef Group* group = self.first[BY_AGE]
        cdef Group* following
        cdef int port
        while group != NULL:
            following = group.after[BY_AGE]
            if is_doomed(self.core, self.any_token(group)):
                for port in range(self.inputs):
                    if group.tokens[port] != NULL:
                        self.ports[port].held -= group.marker == NULL
                        discard(self.core, group.tokens[port])
                discard(self.core, group.marker)
                discard_all(self.core, group.trailers.head)
                self.remove(group)
                made_room(self)
            group = following

    cdef void clear(self) noexcept nogil:
        cdef int port
        for port in range(self.inputs):
            release_payload(self.core, self.ports[port].newest)

    cdef int64_t waiting(self, int port) noexcept nogil:
        return self.ports[port].held

    # The table of groups

    cdef inline Group** bucket(self, uint64_t stream, uint64_t key, uint64_t label) noexcept nogil:
        return &self.buckets[(key + scramble(stream ^ label << 32)) & self.mask]

    cdef Group* find(self, int port, Token* token) noexcept nogil:
        """The oldest group of the token's key that lacks this port. Makes one if there is none."""
        cdef uint64_t stream = token.stream.serial
        cdef uint64_t key = token.header.transaction_id if self.cache else token.key
        cdef uint64_t label = token.header.data_label if self.cache else 0
        cdef Group** link = self.bucket(stream, key, label)
        cdef Group* group = link[0]
        while group != NULL:
            if group.key == key and group.stream == stream and group.label == label:
                if not group.seen[port]:
                    return group
            link = &group.chain
            group = group.chain
        group = link[0] = self.new_group()
        group.stream, group.key, group.label = stream, key, label
        self.link(group, BY_AGE, self.last[BY_AGE])
        if self.cache:
            self.link(group, BY_KEY, self.next_lower(group))
            if self.patience != NEVER:
                group.born = clock(self.core)
                if self.wake_at == NEVER:
                    set_timer(self, group.born + self.patience)
        self.groups += 1
        if <uint64_t>self.groups > self.mask:
            self.grow()
        return group

    cdef Group* new_group(self) noexcept nogil:
        cdef size_t size = sizeof(Group) + self.inputs * (sizeof(Token*) + sizeof(bint))
        cdef Group* group = self.spare
        if group == NULL:
            group = <Group*>zeroed(size)
        else:
            self.spare = group.chain
            memset(group, 0, size)
        group.tokens = <Token**>(group + 1)
        group.seen = <bint*>(group.tokens + self.inputs)
        group.missing = self.paired
        return group

    cdef Group* next_lower(self, Group* group) noexcept nogil:
        """A new key is mostly the highest, or else the lowest, so look from both ends."""
        cdef Group* high = self.last[BY_KEY]
        cdef Group* low = self.first[BY_KEY]
        while high != NULL and is_above(high, group):
            if is_above(low, group):
                return low.before[BY_KEY]
            high, low = high.before[BY_KEY], low.after[BY_KEY]
        return high

    cdef void link(self, Group* group, int order, Group* before) noexcept nogil:
        cdef Group** forward = &self.first[order] if before == NULL else &before.after[order]
        group.before[order] = before
        group.after[order] = forward[0]
        forward[0] = group
        if group.after[order] == NULL:
            self.last[order] = group
        else:
            group.after[order].before[order] = group

    cdef void remove(self, Group* group) noexcept nogil:
        cdef Group** link = self.bucket(group.stream, group.key, group.label)
        cdef int order
        while link[0] != group:
            link = &link[0].chain
        link[0] = group.chain
        for order in range(2 if self.cache else 1):
            if group.before[order] == NULL:
                self.first[order] = group.after[order]
            else:
                group.before[order].after[order] = group.after[order]
            if group.after[order] == NULL:
                self.last[order] = group.before[order]
            else:
                group.after[order].before[order] = group.before[order]
        self.groups -= 1
        group.chain, self.spare = self.spare, group

    cdef void grow(self) noexcept nogil:
        cdef Group* group = self.last[BY_AGE]
        cdef Group** link
        free(self.buckets)
        self.mask = 2 * self.mask + 1
        self.buckets = <Group**>zeroed((self.mask + 1) * sizeof(Group*))
        while group != NULL:
            link = self.bucket(group.stream, group.key, group.label)
            group.chain, link[0] = link[0], group
            group = group.before[BY_AGE]


cdef inline bint is_above(Group* group, Group* other) noexcept nogil:
    return group.key > other.key or (group.key == other.key and group.label > other.label)


cdef Payload* lasting_payload(object value) noexcept:
    cdef Payload* payload = <Payload*>zeroed(sizeof(Payload))
    Py_INCREF(value)
    payload.object = <PyObject*>value
    payload.refs = 1
    payload.shared = True
    return payload
