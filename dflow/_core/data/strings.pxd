# String tensors: N headers of (offset, length), then each string and a NUL.

# Fills `out` from a str or bytes, nested lists of them, or an array of kind U, S, O or T.
cdef int pack_strings(object data, df_tensor* out) except -1

# The items in row-major order. Raises LayoutError for a header that points outside the buffer.
cdef list unpack_strings(const df_tensor* tensor)

# Raises LayoutError unless the buffer is exactly what pack_strings would have written.
cdef int check_strings(const df_tensor* tensor) except -1
