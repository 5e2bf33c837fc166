from dflow._core.message cimport df_header
from dflow.transport._packet cimport Reader, Writer


cdef int put_value(Writer writer, object value) except -1

# Arrives as a FlowInfo, or as None for NULL.
cdef int put_header(Writer writer, const df_header* header) except -1

cdef object get_value(Reader reader)
