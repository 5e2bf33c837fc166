from libc.stdint cimport int32_t, int64_t
from libc.string cimport memset

from dflow._core.data cimport Msg
from dflow_node cimport DFLOW_INVALID, DFLOW_NO_DTYPE, DFLOW_OK, dflow_api, dflow_msg, dflow_view

cdef void install_access(dflow_api* api) noexcept


cdef inline int32_t get_view(const dflow_msg* handle, dflow_view* view) noexcept nogil:
    cdef Msg* msg = <Msg*>handle
    cdef int axis
    if view == NULL:
        return DFLOW_INVALID
    if msg == NULL:
        memset(view, 0, sizeof(dflow_view))
        view.dtype = DFLOW_NO_DTYPE
        return DFLOW_INVALID
    view.data = <void*>msg.tensor.data
    view.size = msg.tensor.nbytes
    view.shape = <const int64_t*>msg.tensor.shape
    view.ndim = msg.tensor.ndim
    view.dtype = msg.tensor.dtype
    view.type = msg.type
    view.writable = not msg.tensor.readonly
    cdef size_t count = msg.tensor.nbytes if msg.tensor.dtype == DFLOW_NO_DTYPE else 1
    for axis in range(msg.tensor.ndim):
        count *= msg.tensor.shape[axis]
    view.count = count
    return DFLOW_OK
