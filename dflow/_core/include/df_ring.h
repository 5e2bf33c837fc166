/* Bounded first-in, first-out rings of pointers, of any capacity from 1, that take no lock.
 *
 * A ring never looks at its items. After DF_RING_OK from a push the ring owns the item; after any
 * other result the caller still does. Destroying a ring drops nothing: pop what is left first.
 * To sleep on a ring, pair it with a df_event.
 */
#ifndef DF_RING_H
#define DF_RING_H

#include <stdlib.h>

#include "df_park.h"

typedef enum { DF_RING_OK, DF_RING_FULL, DF_RING_EMPTY, DF_RING_CLOSED } df_ring_status;

/* The rings are padded rather than aligned, so that they may live inside any allocation. */

/* ---- One producer thread, one consumer thread ---- */

typedef struct {
    void **slots;
    size_t length; /* capacity + 1: the spare slot tells full from empty */
    char pad0[DF_CACHE_LINE];
    _Atomic size_t tail;
    size_t seen_head; /* the producer's last look at `head` */
    char pad1[DF_CACHE_LINE];
    _Atomic size_t head;
    size_t seen_tail; /* the consumer's last look at `tail` */
    char pad2[DF_CACHE_LINE];
} df_spsc;

/* False if the capacity is 0 or there is no memory for it. */
static inline bool df_spsc_init(df_spsc *r, size_t capacity) {
    *r = (df_spsc){.length = capacity + 1};
    if (r->length > 1) r->slots = calloc(r->length, sizeof *r->slots);
    return r->slots != NULL;
}

static inline void df_spsc_destroy(df_spsc *r) {
    free(r->slots);
    r->slots = NULL;
}

/* Producer thread only. */
static inline df_ring_status df_spsc_push(df_spsc *r, void *item) {
    size_t tail = atomic_load_explicit(&r->tail, memory_order_relaxed);
    size_t next = tail + 1 == r->length ? 0 : tail + 1;
    if (next == r->seen_head) {
        /* Pair EMPTIED: the consumer has finished reading the slots before `head`. */
        r->seen_head = atomic_load_explicit(&r->head, memory_order_acquire);
        if (next == r->seen_head) return DF_RING_FULL;
    }
    r->slots[tail] = item;
    /* Pair FILLED. */
    atomic_store_explicit(&r->tail, next, memory_order_release);
    return DF_RING_OK;
}

/* Consumer thread only. */
static inline df_ring_status df_spsc_pop(df_spsc *r, void **item) {
    size_t head = atomic_load_explicit(&r->head, memory_order_relaxed);
    if (head == r->seen_tail) {
        /* Pair FILLED: sees the slots written before `tail`. */
        r->seen_tail = atomic_load_explicit(&r->tail, memory_order_acquire);
        if (head == r->seen_tail) return DF_RING_EMPTY;
    }
    *item = r->slots[head];
    /* Pair EMPTIED. */
    atomic_store_explicit(&r->head, head + 1 == r->length ? 0 : head + 1, memory_order_release);
    return DF_RING_OK;
}

/* Producer or consumer thread. */
static inline size_t df_spsc_size(df_spsc *r) {
    size_t head = atomic_load_explicit(&r->head, memory_order_acquire);
    size_t tail = atomic_load_explicit(&r->tail, memory_order_acquire);
    return tail >= head ? tail - head : tail + r->length - head;
}

/* ---- Any number of producers and consumers ----
 *
 * Position p uses slot p % capacity on lap p / capacity. The slot's turn is 2 * lap while it waits
 * for that lap's producer and 2 * lap + 1 while it waits for the consumer.
 *
 * FULL and EMPTY are exact: a thread that meets a slot which another has claimed but not yet
 * finished with waits for those two instructions, rather than report a state that never was. */

typedef struct {
    _Atomic uint64_t turn;
    void *item;
} df_mpmc_slot;

typedef struct {
    df_mpmc_slot *slots;
    uint64_t capacity;
    char pad0[DF_CACHE_LINE];
    _Atomic uint64_t tail; /* the next position to fill, and DF_MPMC_CLOSED */
    char pad1[DF_CACHE_LINE];
    _Atomic uint64_t head; /* the next position to empty */
    char pad2[DF_CACHE_LINE];
} df_mpmc;

#define DF_MPMC_CLOSED (UINT64_C(1) << 63)

/* False if the capacity is 0 or there is no memory for it. */
static inline bool df_mpmc_init(df_mpmc *r, size_t capacity) {
    *r = (df_mpmc){.capacity = capacity};
    if (capacity > 0) r->slots = calloc(capacity, sizeof *r->slots);
    return r->slots != NULL;
}

static inline void df_mpmc_destroy(df_mpmc *r) {
    free(r->slots);
    r->slots = NULL;
}

static inline void df_mpmc_back_off(unsigned attempt) {
    if (attempt < 32) df_cpu_relax();
    else sched_yield(); /* the other thread has lost its core */
}

static inline df_ring_status df_mpmc_push(df_mpmc *r, void *item) {
    for (unsigned attempt = 0;; df_mpmc_back_off(attempt++)) {
        uint64_t tail = atomic_load_explicit(&r->tail, memory_order_acquire);
        if (tail & DF_MPMC_CLOSED) return DF_RING_CLOSED;
        df_mpmc_slot *slot = &r->slots[tail % r->capacity];
        uint64_t turn = 2 * (tail / r->capacity);
        /* Pair EMPTIED: the last lap's consumer has finished reading the slot. */
        if (atomic_load_explicit(&slot->turn, memory_order_acquire) != turn) {
            if (atomic_load(&r->head) + r->capacity == tail) return DF_RING_FULL;
        } else if (atomic_compare_exchange_strong(&r->tail, &tail, tail + 1)) {
            slot->item = item;
            /* Pair FILLED. */
            atomic_store_explicit(&slot->turn, turn + 1, memory_order_release);
            return DF_RING_OK;
        }
    }
}

/* DF_RING_CLOSED only once the ring is both closed and empty. */
static inline df_ring_status df_mpmc_pop(df_mpmc *r, void **item) {
    for (unsigned attempt = 0;; df_mpmc_back_off(attempt++)) {
        uint64_t head = atomic_load_explicit(&r->head, memory_order_acquire);
        df_mpmc_slot *slot = &r->slots[head % r->capacity];
        uint64_t turn = 2 * (head / r->capacity) + 1;
        /* Pair FILLED: sees the item, and all that its producer wrote before. */
        if (atomic_load_explicit(&slot->turn, memory_order_acquire) != turn) {
            uint64_t tail = atomic_load(&r->tail);
            if ((tail & ~DF_MPMC_CLOSED) == head)
                return tail & DF_MPMC_CLOSED ? DF_RING_CLOSED : DF_RING_EMPTY;
        } else if (atomic_compare_exchange_strong(&r->head, &head, head + 1)) {
            *item = slot->item;
            /* Pair EMPTIED. */
            atomic_store_explicit(&slot->turn, turn + 1, memory_order_release);
            return DF_RING_OK;
        }
    }
}

/* Refuses every later push. A push that succeeded is never lost: pops drain the ring first. */
static inline void df_mpmc_close(df_mpmc *r) { atomic_fetch_or(&r->tail, DF_MPMC_CLOSED); }

static inline bool df_mpmc_closed(df_mpmc *r) { return atomic_load(&r->tail) & DF_MPMC_CLOSED; }

static inline size_t df_mpmc_size(df_mpmc *r) {
    for (;;) {
        uint64_t tail = atomic_load(&r->tail), head = atomic_load(&r->head);
        if (atomic_load(&r->tail) == tail) return (tail & ~DF_MPMC_CLOSED) - head;
    }
}

/* The item `index` places from the front. Only while no other thread uses the ring. */
static inline void *df_mpmc_peek(df_mpmc *r, size_t index) {
    return r->slots[(atomic_load(&r->head) + index) % r->capacity].item;
}

#endif
