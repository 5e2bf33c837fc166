# How a token goes from a stage to its consumers. All of it needs Core.lock.

cdef void fan_out(Core* core, Outlet* outlet, Token* token) noexcept nogil


cdef inline bint can_send(Outlet* outlet, Stream* stream) noexcept nogil:
    """Whether every consumer has room for a value. If not, the producer is touched when it has."""
    cdef Lane* lane
    cdef int i
    for i in range(outlet.count):
        lane = lane_of(<Stage>outlet.edges[i].stage, stream)
        if not (<Stage>lane.stage).has_room(lane, outlet.edges[i].port):
            lane.was_full = True
            return False
    return True


cdef inline void send_along(Edge* edge, Token* token) noexcept nogil:
    cdef Lane* lane = lane_of(<Stage>edge.stage, token.caller.stream)
    if token.kind == VALUE:
        (<Stage>edge.stage).accept(lane, edge.port, token)
    else:
        (<Stage>edge.stage).mark(lane, edge.port, token)


cdef inline void send(Core* core, Outlet* outlet, Token* token) noexcept nogil:
    """Give the token to the outlet's consumers. A value needs can_send first; a marker does not."""
    expect_locked(core)
    if is_doomed(token):
        discard(core, token)
    elif outlet.count != 1 or outlet.edges.aside:
        fan_out(core, outlet, token)
    else:
        send_along(outlet.edges, token)


cdef inline void send_everywhere(Stage stage, Token* marker) noexcept nogil:
    cdef int port
    for port in range(stage.outputs):
        send(stage.core, &stage.outlets[port], clone(stage.core, marker))
    discard(stage.core, marker)


cdef inline void number(Outlet* outlet, Token* token) noexcept nogil:
    """Give the token its caller's next position on this outlet."""
    token.caller.counters[outlet.counter] += 1
    token.key = token.caller.counters[outlet.counter]
