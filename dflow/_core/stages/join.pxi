# Makes sets of one message from each input of a node.
#
# Messages belong together when they have the same position in the same stream, or, when aligning,
# the same transaction id and data label. Markers have positions too, so they never shift a pairing.

cimport cython
from cpython.ref cimport Py_INCREF, PyObject
from libc.stdint cimport UINT64_MAX, int64_t, uint64_t
from libc.stdlib cimport free

from dflow._core.engine cimport (
    DROPPED, SKIPPED, VALUE, Payload, Stage, Token, Tokens, clock, derive, discard, discard_all,
    is_doomed, made_room, new_payload, note, pop, release_payload, send, set_timer, strip, touch,
)
from dflow._core.system cimport NEVER, expect, list_append, zeroed
from dflow._core.tracing cimport DROPPED_ONE, is_tracing

from dflow.errors import FLOW_FUNC_ERR_DATA_ALIGN_FAILED

cdef int NOT_ALIGNED = FLOW_FUNC_ERR_DATA_ALIGN_FAILED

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

    cdef Groups groups
    cdef dict defaults  # of the `latest` inputs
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
        self.defaults = {range(inputs)[port]: default for port, default in latest.items()}
        self.patience = NEVER
        if align is not None:
            self.cache, seconds, self.dropout = align
            if seconds is not None:
                self.patience = round(seconds * 1e9)
        open_groups(&self.groups, inputs, self.cache != 0)

    def __dealloc__(self):
        close_groups(&self.groups)
        free(self.ports)

    cdef void attach(self) noexcept:
        cdef int port
        for port, default in self.defaults.items():
            Py_INCREF(default)
            self.ports[port].newest = new_payload(self.core, <PyObject*>default)
            self.ports[port].newest.shared = True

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
        while self.due.first != NULL:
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
            list_append(&self.due, token)
            touch(self)

    cdef void pass_in_turn(self, Token* marker, uint64_t key) noexcept nogil:
        """If the marker is a boundary, it waits for the last set before `key` that may yet run."""
        cdef Group* group = self.groups.first
        cdef Group* host = NULL
        while self.keeps_boundaries and is_boundary(marker) and group != NULL:
            if group.stream == marker.stream.serial and group.key < key and group.marker == NULL:
                if group.seen[self.lead] and (host == NULL or host.key < group.key):
                    host = group
            group = group.next
        if host == NULL:
            self.pass_on(marker)
        else:
            list_append(&host.trailers, marker)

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
        elif self.cache and self.groups.count > self.cache:
            self.evict(self.groups.by_key.first.group)

    cdef inline Group* find(self, int port, Token* token) noexcept nogil:
        """The oldest group of the token's key that lacks this port. Makes one if there is none."""
        cdef uint64_t key = token.header.transaction_id if self.cache else token.key
        cdef uint64_t label = token.header.data_label if self.cache else 0
        cdef Group* group = find_group(&self.groups, token.stream.serial, key, label, port)
        if group != NULL:
            return group
        group = add_group(&self.groups, token.stream.serial, key, label)
        group.missing = self.paired
        if self.cache and self.patience != NEVER:
            group.born = clock(self.core)
            if self.wake_at == NEVER:
                set_timer(self, group.born + self.patience)
        return group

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
        remove_group(&self.groups, group)
        if marker == NULL:
            self.pass_on(lead)
        else:
            self.pass_in_turn(lead, key)
        while trailers.first != NULL:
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
        while self.groups.first != NULL and now - self.groups.first.born >= self.patience:
            self.evict(self.groups.first)
        if self.groups.first != NULL:
            set_timer(self, self.groups.first.born + self.patience)

    cdef void purge(self) noexcept nogil:
        cdef Group* group = self.groups.first
        cdef Group* following
        cdef int port
        while group != NULL:
            following = group.next
            if is_doomed(self.core, self.any_token(group)):
                for port in range(self.inputs):
                    if group.tokens[port] != NULL:
                        self.ports[port].held -= group.marker == NULL
                        discard(self.core, group.tokens[port])
                discard(self.core, group.marker)
                discard_all(self.core, group.trailers.first)
                remove_group(&self.groups, group)
                made_room(self)
            group = following

    cdef void clear(self) noexcept nogil:
        cdef int port
        for port in range(self.inputs):
            release_payload(self.core, self.ports[port].newest)

    cdef int64_t waiting(self, int port) noexcept nogil:
        return self.ports[port].held

    cdef void verify(self) noexcept nogil:
        cdef Group* group
        cdef int64_t held
        cdef int port
        expect(not self.due.count, b"a join keeps a set that is complete")
        for port in range(self.inputs):
            group, held = self.groups.first, 0
            while group != NULL:
                held += group.marker == NULL and group.tokens[port] != NULL
                group = group.next
            expect(held == self.ports[port].held, b"a join's inputs are miscounted")
