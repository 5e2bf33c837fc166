# The rare paths of a call: errors, and messages that the node keeps after it has emitted them.

from libc.stdint cimport int32_t
from libc.stdlib cimport free, qsort
from libc.string cimport memcpy

from dflow._core.data cimport Msg, count_is_one, count_up, guard_msg, release_msg, share_msg
from dflow._core.system cimport zeroed
from dflow_node cimport DFLOW_FAILED, dflow_context

from dflow.errors import DfException


cdef extern from "<stdarg.h>" nogil:
    ctypedef struct va_list:
        pass

    void va_start(va_list arguments, const char* last)
    void va_end(va_list arguments)


cdef extern from "<stdio.h>" nogil:
    int vasprintf(char** text, const char* format, va_list arguments)


cdef void set_error(
    Context* call, int32_t code, const char* format, va_list arguments
) noexcept nogil:
    free(call.error)
    if format == NULL or vasprintf(&call.error, format, arguments) < 0:
        call.error = NULL
    call.error_code = code


cdef int32_t refuse(Context* call, int32_t code, const char* format, ...) noexcept nogil:
    """Give `code`, and keep a text for it in case the node returns it. Takes a NULL call."""
    cdef va_list arguments
    if call != NULL and not call.failed:
        va_start(arguments, format)
        set_error(call, code, format, arguments)
        va_end(arguments)
    return code


cdef int32_t fail(dflow_context* context, const char* format, ...) noexcept nogil:
    cdef va_list arguments
    if context != NULL:
        va_start(arguments, format)
        set_error(<Context*>context, DFLOW_FAILED, format, arguments)
        va_end(arguments)
        (<Context*>context).failed = True
    return DFLOW_FAILED


cdef object error_of(Context* call, int32_t code):
    """The exception for a call that has just ended with `code`."""
    if call.error != NULL and (call.failed or call.error_code == code):
        return DfException(call.error.decode("utf-8", "replace"), code)
    return DfException(f"it returned {code}, not 0", code)


cdef void grow_sent(Context* call) noexcept nogil:
    cdef Sent* old = call.sent
    call.capacity = max(4, 2 * call.capacity)
    call.sent = <Sent*>zeroed(call.capacity * sizeof(Sent))
    memcpy(call.sent, old, call.count * sizeof(Sent))
    if old != &call.first_sent:
        free(old)


cdef void stop_passing(Msg* msg) noexcept nogil:
    """Send a copy of the record in the place of an input that was to be passed on whole."""
    cdef Context* call = <Context*>msg.passed_by
    cdef Sent* sent = &call.sent[call.count - 1]
    while sent.msg != msg:
        sent -= 1
    msg.passed_by = NULL
    count_up(&msg.refs)
    sent.source = msg
    sent.msg = share_msg(msg)
    call.has_sources = True


cdef void settle_sources(Context* call) noexcept nogil:
    """Data that the node has kept, or has emitted more than once, goes out read-only."""
    cdef int i
    call.has_sources = False
    for i in range(call.count):
        if call.sent[i].source != NULL and not count_is_one(&call.sent[i].source.refs):
            guard_msg(call.sent[i].msg)
    for i in range(call.count):
        release_msg(call.sent[i].source)


cdef void drop_sent(Context* call) noexcept nogil:
    while call.count:
        call.count -= 1
        release_msg(call.sent[call.count].msg)


cdef int by_row(const void* left, const void* right) noexcept nogil:
    cdef const Sent* a = <const Sent*>left
    cdef const Sent* b = <const Sent*>right
    return a.row - b.row if a.row != b.row else a.port - b.port


cdef void sort_sent(Context* call) noexcept nogil:
    """Put the nth messages of all ports together, as a join downstream will want them."""
    if call.outputs > 1 and call.count > 1:
        qsort(call.sent, call.count, sizeof(Sent), by_row)
