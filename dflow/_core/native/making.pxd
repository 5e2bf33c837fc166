from libc.stdint cimport int32_t, int64_t

from dflow._core.data cimport df_tensor
from dflow_node cimport dflow_api, dflow_context, dflow_msg

cdef void install_making(dflow_api* api) noexcept

cdef const char* dtype_name(int dtype) noexcept nogil
cdef int32_t describe(
    Context* call, df_tensor* tensor, int32_t dtype, int32_t ndim, const int64_t* shape
) noexcept nogil
cdef int32_t new_tensor(
    dflow_context* context, int32_t dtype, int32_t ndim, const int64_t* shape, size_t align,
    dflow_msg** msg,
) noexcept nogil
