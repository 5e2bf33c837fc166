# Both fill `out` for the caller to release. Neither takes a Tensor.

# Copies anything that np.array accepts, keeping strings exactly.
cdef int copy_value(object data, df_tensor* out) except -1

# Shares the memory of an ndarray, a buffer or a DLPack object, or raises DfException.
cdef int share_value(object data, df_tensor* out) except -1

# The items of a string tensor as an array of kind U or S; of objects if those would lose a NUL.
cdef object string_array(const df_tensor* tensor)
