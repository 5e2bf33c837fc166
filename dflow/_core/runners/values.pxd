cimport numpy as cnp
from libc.stdint cimport int64_t

from dflow._core.data cimport FlowMsg
from dflow._core.engine cimport Core, Token

# These need the GIL, and not the lock. Each adds the bytes that it copies to `copied`.

cdef object copy_ndarray(cnp.ndarray array)
cdef object snapshot(object value, int64_t* copied)
cdef object guard(Core* core, object value, int64_t* copied)
cdef object read_guarded(Core* core, Token* token, int64_t* copied)
cdef FlowMsg read_message(Core* core, Token* token, int64_t* copied)
cdef object unwrap(FlowMsg msg, bint by_value, int64_t* copied)


cdef inline bint is_plain(Token* token) noexcept nogil:
    """Whether a consumer gets the payload's very object."""
    return token.payload != NULL and token.payload.object != NULL and not (
        token.payload.shared or token.payload.wrapped
    )


cdef inline bint is_sole_native(Token* token) noexcept nogil:
    """Whether a consumer may take the payload's native message for its own."""
    return token.payload != NULL and token.payload.native != NULL and not token.payload.shared


cdef inline object read_value(Core* core, Token* token, int64_t* copied):
    """The token's value as a consumer may see it."""
    if is_plain(token):
        return <object>token.payload.object
    return read_guarded(core, token, copied)
