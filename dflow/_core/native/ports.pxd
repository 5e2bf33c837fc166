from dflow_node cimport dflow_api


cdef void install(dflow_api* api) noexcept
