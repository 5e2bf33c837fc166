# Counted memory. include/df_block.h gives the rules; whoever gets a df_block* owns one reference.

cimport cython


cdef extern from "df_block.h" nogil:
    ctypedef struct df_block:
        void* data
        size_t size
        void* context
        df_block* next

    df_block* df_block_retain(df_block* block)
    void df_block_release(df_block* block)


ctypedef void (*df_release_hook)(void* context) noexcept nogil

# Pooled and uninitialised. `align` is 0 or a power of two; 64 at least is given. NULL: no memory.
cdef df_block* block_alloc(size_t size, size_t align) noexcept nogil

# Foreign memory. The last user calls release(context), on its own thread, with or without the GIL.
# NULL: no memory, and `release` has not been called.
cdef df_block* block_wrap(
    void* data, size_t size, df_release_hook release, void* context
) noexcept nogil

# Memory that stays put for as long as `owner` lives.
cdef df_block* block_owned_by(object owner, void* data, size_t size) except NULL

# The bytes of a contiguous buffer, whose export is held until the last release.
cdef df_block* block_of_buffer(object buffer, bint* readonly) except NULL

# As block_alloc, but asks the allocator of set_allocator() first.
cdef df_block* block_alloc_sendable(size_t size, size_t align) except NULL

# Drops the owners of blocks whose last user did not hold the GIL. Costs one load if there are none.
cdef void drop_deferred() noexcept
cdef bint has_deferred() noexcept nogil

# memcpy that lets go of the GIL when the copy is long.
cdef void copy_memory(void* to, const void* source, size_t size) noexcept

# A memoryview of bytes within `block`, with a reference of its own.
cdef object view_bytes(df_block* block, void* data, size_t size, bint readonly)

cdef size_t checked_alignment(object align) except 0


@cython.final
cdef class Block:
    cdef df_block* block  # owned
    cdef void* data
    cdef Py_ssize_t size
    cdef bint readonly
