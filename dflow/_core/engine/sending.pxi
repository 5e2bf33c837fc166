# Gives each of several consumers a token of its own.


cdef void fan_out(Core* core, Outlet* outlet, Token* token) noexcept nogil:
    cdef Edge* edge
    cdef Token* copy
    cdef Item* item
    cdef int i
    if outlet.count > 1 and token.payload != NULL and not token.payload.shared:
        token.payload.shared = True
    for i in range(outlet.count):
        edge = &outlet.edges[i]
        copy = clone(core, token)
        if edge.aside and copy.item != NULL:
            item = copy.item
            copy.item = NULL
            copy.stream.refs += 1
            release_item(core, item)
        if copy.kind == VALUE:
            (<Stage>edge.stage).accept(edge.port, copy)
        else:
            (<Stage>edge.stage).mark(edge.port, copy)
    discard(core, token)
