cimport cython


@cython.final
@cython.no_gc
cdef class Tensor:
    # The memory never changes once set. reshape() changes ndim and shape: to keep them steady,
    # take a snapshot with borrow_tensor.
    cdef df_tensor tensor
    cdef readonly object encoding
    cdef object __weakref__


# A Tensor that takes over the reference in `source`, even if it fails.
cdef Tensor adopt_tensor(df_tensor* source)

# A Tensor with a reference of its own.
cdef Tensor make_tensor(const df_tensor* source)

# Shares the memory of a Tensor, or of a C-contiguous ndarray of numbers, and gives 1; the caller
# then owes a df_tensor_release, on any thread. Gives 0 and fills nothing for any other value.
cdef int borrow_tensor(object value, df_tensor* out) except -1

# `value` if it is a Tensor; else one that shares an ndarray's memory if it can; else a copy.
cdef Tensor as_tensor(object value)

# Tensor(value), without the cost of a Python call.
cdef Tensor tensor_from(object value)

# An ndarray over the same memory; for strings, a new array.
cdef object as_array(Tensor tensor)

# A memoryview of the bytes. That of strings is read-only.
cdef object bytes_of(Tensor tensor)

cpdef Tensor readonly_view(Tensor tensor)
cpdef Tensor copy_of(Tensor tensor)
