# Fills dflow.h's table, and offers it to a program that embeds Python.
#
# Each function of the table checks all that it is given before it changes anything.

from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int32_t

from dflow._core.data cimport Msg, api_table, native_from_value, value_from_native
from dflow_node cimport DFLOW_CAPSULE, DFLOW_OK, DFLOW_VERSION, dflow_api, dflow_msg


cdef void* to_python(const dflow_msg* msg) except NULL:
    if msg == NULL:
        raise ValueError("to_python was given NULL for a message")
    value = value_from_native(<const Msg*>msg)
    Py_INCREF(value)
    return <void*>value


cdef int32_t from_python(void* value, dflow_msg** msg) except 564000:
    if msg != NULL:
        msg[0] = NULL
    if value == NULL or msg == NULL:
        raise ValueError("from_python was given a NULL pointer")
    msg[0] = <dflow_msg*>native_from_value(<object>value)
    return DFLOW_OK


cdef void fill_table(dflow_api* api) noexcept:
    api.version = DFLOW_VERSION
    api.to_python = to_python
    api.from_python = from_python
    install_ports(api)
    install_making(api)
    install_access(api)
    install_services(api)


fill_table(api_table())
table = PyCapsule_New(api_table(), DFLOW_CAPSULE, NULL)
