# What a stream is sent, when that has a time, is for only some of the inputs, or is recorded.

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memset

from dflow._core.data cimport FlowMsg, df_header
from dflow._core.engine cimport Token
from dflow._core.runners cimport weigh
from dflow._core.stages cimport WEIGHTS, Request
from dflow._core.system cimport clear_record, list_clear

from operator import index

from dflow.errors import OptionError


@cython.final
cdef class Route:
    """Some of a graph's inputs, which are fed together. With `is_side`, that gives no result."""

    cdef readonly tuple ports
    cdef readonly bint is_side

    def __init__(self, tuple ports not None, bint is_side):
        self.ports, self.is_side = ports, is_side


@cython.final
@cython.internal
@cython.no_gc
@cython.freelist(8)
cdef class Parcel:
    cdef Route route
    cdef tuple values  # prepared
    cdef list messages  # None, or for a recording: what `store_value` gave for each
    cdef uint64_t time
    cdef bint has_time


cdef Parcel make_parcel(
    Entrance entrance, Request* request, Route route, tuple values, object time, bint records
):
    """Without the lock. What would give no result, or cannot be recorded, is refused here."""
    cdef Parcel parcel = Parcel.__new__(Parcel)
    cdef list prepared = None  # until a value differs from what was given
    cdef int port, i
    parcel.route, parcel.values, parcel.has_time = route, values, time is not None
    if time is not None:
        parcel.time = checked_time(time)
    memset(request.weights, 0, sizeof(request.weights))
    request.message_bytes = 0
    parcel.messages = [] if records else None
    for i in range(len(values)):
        port, value = route.ports[i], values[i]
        request.weights[min(i, WEIGHTS - 1)] += weigh(value)
        if records:
            request.message_bytes += store_input(entrance, parcel, port, value)
        if not entrance.takes_as_is(value):
            value = entrance.make_native(port, prepare_one(entrance, port, value))
            if route.is_side and type(value) is Failure:
                raise value.collect()
            prepared = list(values) if prepared is None else prepared
            prepared[i] = value
    if prepared is not None:
        parcel.values = tuple(prepared)
    return parcel


cdef uint64_t checked_time(object time) except? 0:
    try:
        return <uint64_t>(time if type(time) is int else index(time))
    except (TypeError, OverflowError):
        raise OptionError(
            f"time must be an int from 0 to 2**64 - 1, not {time!r}; for seconds in a float, give "
            "round(seconds * 1e9)"
        ) from None


cdef inline void stamp(Parcel parcel, df_header* header) noexcept:
    if parcel.has_time:
        header.start_time, header.end_time = parcel.time, max(parcel.time, header.end_time)


cdef Py_ssize_t store_input(Entrance entrance, Parcel parcel, int port, object value) except -1:
    cdef df_header header
    cdef int64_t copied = 0
    clear_record(&header, sizeof(header))
    if type(value) is FlowMsg:
        header = (<FlowMsg>value).header
        value = unwrap(<FlowMsg>value, False, &copied)
    stamp(parcel, &header)
    try:
        stored = store_value(port, value, &header)
    except Exception as error:
        raise OptionError(
            f"input {entrance.input_names[port]!r} cannot be recorded, so it was not sent: "
            f"{outcomes.summary(error)}"
        ) from error
    parcel.messages.append(stored)
    return len(stored[1])


cdef void unpack_parcel(Entrance entrance, Parcel parcel, Request* request) noexcept:
    """With the lock."""
    cdef int i
    list_clear(&request.tokens)
    for i in range(len(parcel.values)):
        entrance.add_input(request, parcel.route.ports[i], parcel.values[i])
        stamp(parcel, &request.tokens.last.header)
    if parcel.messages is not None:
        Py_INCREF(parcel.messages)
        request.messages = <PyObject*>parcel.messages
