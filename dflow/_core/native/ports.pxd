from dflow_node cimport dflow_api

cdef void install_ports(dflow_api* api) noexcept
