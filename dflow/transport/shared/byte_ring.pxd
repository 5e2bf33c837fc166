# include/df_byte_ring.h documents each call.

from libc.stdint cimport int64_t, uint32_t, uint64_t


cdef extern from "df_byte_ring.h" nogil:
    enum: DF_BYTE_RING_HEAD

    ctypedef struct df_byte_ring:
        uint64_t position, published
        bint writes

    ctypedef struct df_spinner:
        uint32_t skips
        bint may_spin, may_move

    void df_byte_ring_attach(df_byte_ring* ring, void* memory, uint64_t capacity, bint writes)
    uint64_t df_byte_ring_known(df_byte_ring* ring)
    int64_t df_byte_ring_ready(df_byte_ring* ring)
    int64_t df_byte_ring_salvage(df_byte_ring* ring)
    void df_byte_ring_copy(df_byte_ring* ring, char* buffer, uint64_t size)
    char* df_byte_ring_view(df_byte_ring* ring, uint64_t size)
    void df_byte_ring_advance(df_byte_ring* ring, char* buffer, uint64_t size)
    void df_byte_ring_commit(df_byte_ring* ring)
    bint df_byte_ring_publish(df_byte_ring* ring)
    bint df_byte_ring_move(df_byte_ring* ring, char* buffer, uint64_t size)
    bint df_byte_ring_spin(df_byte_ring* ring, df_spinner* spinner, uint64_t needed)
    void df_byte_ring_ask_for_bell(df_byte_ring* ring)
    void df_byte_ring_close(df_byte_ring* ring)
    bint df_byte_ring_peer_closed(df_byte_ring* ring)
