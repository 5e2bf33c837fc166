from dflow._core.tensor cimport Tensor
from dflow.transport._packet cimport Reader, Writer


# Each takes an ndarray.
cdef bint holds_objects(object array) noexcept
cdef bint is_builtin(object array) noexcept  # its dtype need not be sent apart
cdef int put_array(Writer writer, object array) except -1

cdef object get_array(Reader reader, object dtype)  # None for a builtin dtype

cdef int put_tensor(Writer writer, Tensor tensor) except -1  # all but the encoding
cdef Tensor get_tensor(Reader reader, object encoding)
