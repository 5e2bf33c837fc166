# The functions of dflow.h's table that hold, read and change one message.

from libc.stdint cimport int32_t, int64_t
from libc.string cimport memcpy, memset

from dflow._core.data cimport (
    DF_MAX_USER_DATA, DF_TYPE_STRING, Msg, copy_data, df_header, df_tensor, df_tensor_count,
    release_msg,
)
from dflow_node cimport (
    DFLOW_INVALID, DFLOW_MSG_PICKLED, DFLOW_MSG_TENSOR, DFLOW_NO_DTYPE, DFLOW_NO_MEMORY, DFLOW_OK,
    dflow_api, dflow_header, dflow_msg,
)


cdef extern from *:
    """
    #include "df_header.h"
    #include "dflow.h"
    _Static_assert(sizeof(dflow_header) == sizeof(df_header) &&
                   offsetof(dflow_header, user_data) == offsetof(df_header, user_data),
                   "the public header is copied to and from the runtime's as bytes");
    """


cdef void retain(dflow_msg* msg) noexcept nogil:
    if msg != NULL:
        retain_msg(<Msg*>msg)


cdef void release(dflow_msg* msg) noexcept nogil:
    release_msg(<Msg*>msg)


cdef int32_t get_header(const dflow_msg* msg, dflow_header* header) noexcept nogil:
    if msg == NULL or header == NULL:
        return DFLOW_INVALID
    memcpy(header, &(<const Msg*>msg).header, sizeof(df_header))
    return DFLOW_OK


cdef int32_t set_header(dflow_msg* handle, const dflow_header* header) noexcept nogil:
    cdef Msg* msg = <Msg*>handle
    if msg == NULL or header == NULL or header.user_data_size > DF_MAX_USER_DATA:
        return DFLOW_INVALID
    take_back(msg)
    memcpy(&msg.header, header, sizeof(df_header))
    memset(
        &msg.header.user_data[0] + header.user_data_size, 0,
        DF_MAX_USER_DATA - header.user_data_size,
    )
    return DFLOW_OK


cdef int32_t set_type(dflow_msg* handle, int32_t type) noexcept nogil:
    cdef Msg* msg = <Msg*>handle
    if msg == NULL or not 0 <= type <= DFLOW_MSG_PICKLED:
        return DFLOW_INVALID
    if type == DFLOW_MSG_TENSOR and msg.tensor.block != NULL and msg.tensor.dtype == DFLOW_NO_DTYPE:
        return DFLOW_INVALID
    if type != msg.type:
        take_back(msg)
        msg.type = type
        msg.origin = NULL
    return DFLOW_OK


cdef int32_t reshape(dflow_msg* handle, int32_t ndim, const int64_t* shape) noexcept nogil:
    cdef Msg* msg = <Msg*>handle
    cdef df_tensor wanted
    if msg == NULL or msg.tensor.dtype == DFLOW_NO_DTYPE:
        return DFLOW_INVALID
    if describe(NULL, &wanted, msg.tensor.dtype, ndim, shape) != DFLOW_OK:
        return DFLOW_INVALID
    if df_tensor_count(&wanted) != df_tensor_count(&msg.tensor):
        return DFLOW_INVALID
    take_back(msg)
    msg.origin = NULL
    msg.tensor.ndim = ndim
    memcpy(msg.tensor.shape, wanted.shape, ndim * sizeof(int64_t))
    return DFLOW_OK


cdef int32_t make_writable(dflow_msg* handle) noexcept nogil:
    cdef Msg* msg = <Msg*>handle
    if msg == NULL or msg.tensor.dtype == DF_TYPE_STRING:
        return DFLOW_INVALID
    if not msg.tensor.readonly:
        return DFLOW_OK
    take_back(msg)
    return DFLOW_OK if copy_data(msg) else DFLOW_NO_MEMORY


cdef void install_access(dflow_api* api) noexcept:
    api.retain = retain
    api.release = release
    api.view = get_view
    api.get_header = get_header
    api.set_header = set_header
    api.set_type = set_type
    api.reshape = reshape
    api.make_writable = make_writable
