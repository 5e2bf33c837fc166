# Gives each of several consumers a token of its own.


cdef void fan_out(Core* core, Outlet* outlet, Token* token) noexcept nogil:
    cdef Token* copy
    cdef int i
    if outlet.count == 0:
        discard(core, token)
    elif outlet.count > 1 and token.payload != NULL and not token.payload.shared:
        token.payload.shared = True
    for i in range(outlet.count):
        copy = token if i == outlet.count - 1 else clone(core, token)
        if outlet.edges[i].aside:
            set_aside(core, copy)
        send_along(&outlet.edges[i], copy)
