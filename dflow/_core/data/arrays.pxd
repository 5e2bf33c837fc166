# The plain C tensor, and its way to and from NumPy arrays of numbers.
# A function that fills a df_tensor leaves the caller one reference to release, unless it fails.

from libc.stdint cimport int32_t, int64_t


cdef extern from "df_tensor.h" nogil:
    enum:
        DF_MAX_RANK
        DF_STRING_HEADER
        DF_TYPE_FLOAT
        DF_TYPE_FLOAT16
        DF_TYPE_INT8
        DF_TYPE_INT32
        DF_TYPE_UINT8
        DF_TYPE_INT16
        DF_TYPE_UINT16
        DF_TYPE_UINT32
        DF_TYPE_INT64
        DF_TYPE_UINT64
        DF_TYPE_DOUBLE
        DF_TYPE_BOOL
        DF_TYPE_STRING
        DF_TYPE_BF16
        DF_TYPE_END

    ctypedef struct df_tensor:
        df_block* block
        void* data
        size_t nbytes
        int32_t dtype
        int32_t ndim
        bint readonly
        bint binary
        int64_t shape[32]

    int df_type_size(int dtype)
    int64_t df_tensor_count(const df_tensor* tensor)
    void df_tensor_move(df_tensor* to, const df_tensor* source)
    void df_tensor_share(df_tensor* to, const df_tensor* source)
    void df_tensor_release(df_tensor* tensor)


# The type of an ndarray of numbers, in either byte order; -1 if a tensor cannot hold them.
cdef int array_type(object array) noexcept

# NumPy's dtype for a type of number.
cdef object numpy_dtype(int dtype)

# Sets ndim and shape from a sequence of int, checked for tensor.dtype. Gives the element count.
cdef int64_t set_shape(df_tensor* tensor, object shape) except -1
cdef tuple shape_of(const df_tensor* tensor)

# Sets block, data, nbytes and readonly to new pooled memory.
cdef int allocate(df_tensor* tensor, size_t nbytes) except -1

# Shares an ndarray's memory. Gives 0, and fills nothing, where that would take a copy.
cdef int borrow_array(object array, df_tensor* out) except -1

# Copies an ndarray of numbers, of any strides and byte order.
cdef int copy_array(object array, df_tensor* out) except -1

# An ndarray over a tensor of numbers. `owner` must keep the memory alive.
cdef object array_over(const df_tensor* tensor, object owner)
