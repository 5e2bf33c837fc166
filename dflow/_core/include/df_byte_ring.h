/* A stream of bytes from one process to another, through shared memory.
 *
 * Each side keeps its own position in private memory and only publishes it, so a peer that
 * scribbles on the ring can garble the stream but cannot make this side leave its mapping.
 * Nothing here sleeps: a side that can make no progress asks for a bell, and the other side is
 * told when to ring it.
 */
#ifndef DF_BYTE_RING_H
#define DF_BYTE_RING_H

#include <string.h>

#include "df_park.h"

enum { DF_BYTE_RING_HEAD = 4096 }; /* the data starts here */

typedef struct {
    _Alignas(2 * DF_CACHE_LINE) _Atomic uint64_t position; /* bytes moved so far */
    _Atomic uint32_t wants_bell;
    _Atomic uint32_t closed;
} df_byte_ring_side;

/* One side's private handle. */
typedef struct {
    df_byte_ring_side *mine, *peer;
    char *data;
    uint64_t capacity, position;
    bool writes;
} df_byte_ring;

/* `memory` is DF_BYTE_RING_HEAD + capacity bytes, zeroed before either side attaches. */
static inline void df_byte_ring_attach(df_byte_ring *r, void *memory, uint64_t capacity,
                                       bool writes) {
    df_byte_ring_side *sides = memory;
    *r = (df_byte_ring){&sides[writes], &sides[!writes], (char *)memory + DF_BYTE_RING_HEAD,
                        capacity, 0, writes};
}

/* How many bytes this side could move now, or -1 if the peer's position is impossible. */
static inline int64_t df_byte_ring_ready(const df_byte_ring *r) {
    /* Pair MOVED: sees the bytes that the peer wrote, or that it is done with those it read. */
    uint64_t peer = atomic_load_explicit(&r->peer->position, memory_order_seq_cst);
    uint64_t filled = r->writes ? r->position - peer : peer - r->position;
    if (filled > r->capacity) return -1;
    return (int64_t)(r->writes ? r->capacity - filled : filled);
}

/* Copies `size` bytes, no more than df_byte_ring_ready gave, from `buffer` (the writer) or to it
 * (the reader), and stays where it is. */
static inline void df_byte_ring_copy(const df_byte_ring *r, char *buffer, uint64_t size) {
    uint64_t start = r->position % r->capacity;
    uint64_t first = size < r->capacity - start ? size : r->capacity - start;
    if (r->writes) {
        memcpy(r->data + start, buffer, first);
        memcpy(r->data, buffer + first, size - first);
    } else {
        memcpy(buffer, r->data + start, first);
        memcpy(buffer + first, r->data, size - first);
    }
}

/* Copies and moves on. Returns true if the caller must now ring the peer's bell. */
static inline bool df_byte_ring_move(df_byte_ring *r, char *buffer, uint64_t size) {
    df_byte_ring_copy(r, buffer, size);
    r->position += size;
    /* Pair MOVED. Pair ASKED: either this sees the request, or the peer sees this position. */
    DF_ANNOUNCE(&r->mine->position, r->position);
    return atomic_load_explicit(&r->peer->wants_bell, memory_order_seq_cst) &&
           atomic_exchange_explicit(&r->peer->wants_bell, 0, memory_order_seq_cst);
}

/* Look at df_byte_ring_ready once more after this, and only then sleep. */
static inline void df_byte_ring_ask_for_bell(df_byte_ring *r) {
    /* Pair ASKED. */
    DF_ANNOUNCE(&r->mine->wants_bell, 1);
}

static inline void df_byte_ring_close(df_byte_ring *r) {
    atomic_store_explicit(&r->mine->closed, 1, memory_order_relaxed);
}

static inline bool df_byte_ring_peer_closed(const df_byte_ring *r) {
    return atomic_load_explicit(&r->peer->closed, memory_order_relaxed);
}

#endif
