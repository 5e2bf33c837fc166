# Bounded rings of pointers. include/df_ring.h documents each call.


cdef extern from "df_ring.h" nogil:
    ctypedef enum df_ring_status:
        DF_RING_OK
        DF_RING_FULL
        DF_RING_EMPTY
        DF_RING_CLOSED

    ctypedef struct df_spsc:
        pass

    bint df_spsc_init(df_spsc* ring, size_t capacity)
    void df_spsc_destroy(df_spsc* ring)
    df_ring_status df_spsc_push(df_spsc* ring, void* item)
    df_ring_status df_spsc_pop(df_spsc* ring, void** item)
    size_t df_spsc_size(df_spsc* ring)

    ctypedef struct df_mpmc:
        void* slots
        size_t capacity

    bint df_mpmc_init(df_mpmc* ring, size_t capacity)
    void df_mpmc_destroy(df_mpmc* ring)
    df_ring_status df_mpmc_push(df_mpmc* ring, void* item)
    df_ring_status df_mpmc_pop(df_mpmc* ring, void** item)
    void df_mpmc_close(df_mpmc* ring)
    bint df_mpmc_closed(df_mpmc* ring)
    size_t df_mpmc_size(df_mpmc* ring)
    void* df_mpmc_peek(df_mpmc* ring, size_t index)
