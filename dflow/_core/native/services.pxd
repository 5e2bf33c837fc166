from libc.stdint cimport int32_t, uint32_t

from dflow._core.data cimport Msg
from dflow_node cimport dflow_api

# Fills in the functions of the table that take the GIL.
cdef void install_services(dflow_api* api) noexcept

cdef int32_t send_at_once(Context* call, uint32_t port, const Msg* msg) noexcept nogil
