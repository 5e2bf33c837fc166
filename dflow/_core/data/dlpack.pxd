cdef enum:
    DLPACK_CPU = 1

# A capsule with its own reference to the memory. Only a versioned one can say "read-only".
cdef object export_dlpack(const df_tensor* tensor, bint versioned, bint copied)

# Shares the memory of an object with __dlpack__. Raises DfException where that would take a copy.
cdef int import_dlpack(object producer, df_tensor* out) except -1
