# The one free list, and memory for records. include/df_spares.h documents each call.

from libc.stdint cimport int64_t
from libc.string cimport memset


cdef extern from "df_spares.h" nogil:
    ctypedef struct Spares "df_spares":
        size_t size
        int64_t* live

    void* zeroed "df_zeroed"(size_t size)
    void* take_spare "df_take_spare"(Spares* spares)
    void give_spare "df_give_spare"(Spares* spares, void* record)
    bint stock_spares "df_stock_spares"(Spares* spares, int count)
    void free_spares "df_free_spares"(Spares* spares)


cdef inline void clear_record(void* record, size_t size) noexcept nogil:
    """For 64 to 128 bytes. GCC makes one memset of that size a `rep stos`, which starts slowly."""
    memset(record, 0, 64)
    memset(<char*>record + 64, 0, size - 64)
