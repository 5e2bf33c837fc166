# How a token goes from a stage to its consumers. All of it needs Core.lock.

cdef void fan_out(Core* core, Outlet* outlet, Token* token) noexcept nogil


cdef inline bint can_send(Outlet* outlet) noexcept nogil:
    """Whether every consumer has room for a value. If not, the producer is touched when it has."""
    cdef int i
    for i in range(outlet.count):
        if not (<Stage>outlet.edges[i].stage).has_room(outlet.edges[i].port):
            (<Stage>outlet.edges[i].stage).was_full = True
            return False
    return True


cdef inline void send(Core* core, Outlet* outlet, Token* token) noexcept nogil:
    """Give the token to the outlet's consumers. A value needs can_send first; a marker does not."""
    cdef Edge* edge = outlet.edges
    expect_locked(core)
    if is_doomed(core, token):
        discard(core, token)
    elif outlet.count != 1 or edge.aside:
        fan_out(core, outlet, token)
    elif token.kind == VALUE:
        (<Stage>edge.stage).accept(edge.port, token)
    else:
        (<Stage>edge.stage).mark(edge.port, token)


cdef inline void send_everywhere(Stage stage, Token* marker) noexcept nogil:
    cdef int port
    for port in range(stage.outputs):
        send(stage.core, &stage.outlets[port], clone(stage.core, marker))
    discard(stage.core, marker)


cdef inline void number(Outlet* outlet, Token* token) noexcept nogil:
    """Give the token the next position of its stream on this outlet."""
    token.stream.counters[outlet.counter] += 1
    token.key = token.stream.counters[outlet.counter]
