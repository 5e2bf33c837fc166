/* The profiler's events, in one fixed ring for each thread that records any.
 *
 * Recording takes no lock but for a thread's first event, and needs no GIL. A ring belongs both to
 * its thread and to the recording, so that stopping never waits for a writer: a late event lands
 * in memory that nobody reads.
 */
#ifndef DF_TRACE_H
#define DF_TRACE_H

#include <pthread.h>
#include <stdlib.h>

#include "df_park.h"

#define DF_TRACE_SMALL_PAGES ((size_t)1 << 20) /* a ring that outgrows this gets huge pages */

/* trace.pxd says what the fields mean for each kind. */
typedef struct {
    int64_t start, end;
    uint64_t key;
    int64_t value;
    uint32_t subject;
    uint16_t kind, instance;
} df_trace_event;

typedef struct df_trace_ring {
    struct df_trace_ring *next;
    df_trace_event *events;
    uint64_t capacity; /* a power of two; 0 if there was no memory */
    _Atomic uint64_t written, read, lost;
    _Atomic int owners;
    uint32_t generation;
    uint64_t thread;  /* pthread_self() */
    int64_t place;    /* the writer's own: which node's call it is in */
} df_trace_ring;

typedef struct {
    _Atomic bool on;
    _Atomic uint32_t generation;
    _Atomic int64_t began;
    pthread_key_t mine;
    df_mutex lock; /* guards the two below; nothing else is locked under it */
    df_trace_ring *rings;
    uint64_t capacity;
} df_tracer;

static inline bool df_trace_is_on(df_tracer *tracer) {
    return __builtin_expect(atomic_load_explicit(&tracer->on, memory_order_relaxed), 0);
}

static inline void df_trace_switch(df_tracer *tracer, bool on) { atomic_store(&tracer->on, on); }

static inline int64_t df_trace_began(df_tracer *tracer) {
    return atomic_load_explicit(&tracer->began, memory_order_relaxed);
}

static inline void df_trace_disown(void *pointer) {
    df_trace_ring *ring = pointer;
    if (atomic_fetch_sub_explicit(&ring->owners, 1, memory_order_acq_rel) != 1) return;
    if (ring->capacity) munmap(ring->events, ring->capacity * sizeof(df_trace_event));
    free(ring);
}

/* Once, on a zeroed tracer. Returns an errno. */
static inline int df_trace_init(df_tracer *tracer) {
    return pthread_key_create(&tracer->mine, df_trace_disown);
}

/* Begins a recording whose rings hold `capacity` events, a power of two. */
static inline void df_trace_open(df_tracer *tracer, uint64_t capacity) {
    df_mutex_lock(&tracer->lock);
    tracer->capacity = capacity;
    tracer->generation++;
    tracer->began = df_now_ns();
    df_mutex_unlock(&tracer->lock);
    df_trace_switch(tracer, true);
}

/* The open recording's rings so far. They last until it is closed. */
static inline df_trace_ring *df_trace_rings(df_tracer *tracer) {
    df_mutex_lock(&tracer->lock);
    df_trace_ring *rings = tracer->rings;
    df_mutex_unlock(&tracer->lock);
    return rings;
}

/* Ends the recording. The caller owns the rings, and gives them to df_trace_discard. */
static inline df_trace_ring *df_trace_close(df_tracer *tracer) {
    df_trace_switch(tracer, false);
    df_mutex_lock(&tracer->lock);
    df_trace_ring *rings = tracer->rings;
    tracer->rings = NULL;
    tracer->capacity = 0;
    tracer->generation++;
    df_mutex_unlock(&tracer->lock);
    return rings;
}

static inline void df_trace_discard(df_trace_ring *ring) {
    for (df_trace_ring *next; ring; ring = next) {
        next = ring->next;
        /* Its thread may keep the mapping for long, so give the pages back now. */
        madvise(ring->events, ring->capacity * sizeof(df_trace_event), MADV_DONTNEED);
        df_trace_disown(ring);
    }
}

/* In a forked child, which has only the thread that forked. */
static inline void df_trace_forget(df_tracer *tracer) {
    tracer->lock = (df_mutex){0};
    df_trace_close(tracer);
}

static inline void df_trace_map(df_trace_ring *ring, uint64_t capacity) {
    size_t size = capacity * sizeof(df_trace_event);
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED) return;
#ifdef MADV_HUGEPAGE /* faults on small pages cost more than the events that cause them */
    if (size > DF_TRACE_SMALL_PAGES)
        madvise(memory + DF_TRACE_SMALL_PAGES, size - DF_TRACE_SMALL_PAGES, MADV_HUGEPAGE);
#endif
    ring->events = (df_trace_event *)memory;
    ring->capacity = capacity;
}

static __attribute__((noinline, unused)) df_trace_ring *df_trace_join(df_tracer *tracer,
                                                                      df_trace_ring *old) {
    df_trace_ring *ring = calloc(1, sizeof *ring);
    if (!ring) return NULL;
    df_mutex_lock(&tracer->lock);
    bool joins = tracer->capacity && pthread_setspecific(tracer->mine, ring) == 0;
    if (joins) {
        df_trace_map(ring, tracer->capacity);
        ring->owners = 2;
        ring->generation = tracer->generation;
        ring->thread = (uint64_t)pthread_self();
        ring->next = tracer->rings;
        tracer->rings = ring;
    }
    df_mutex_unlock(&tracer->lock);
    if (!joins) {
        free(ring);
        return NULL;
    }
    if (old) df_trace_disown(old);
    return ring;
}

/* This thread's ring, valid until its next call of this; NULL if no recording is open. */
static inline df_trace_ring *df_trace_mine(df_tracer *tracer) {
    df_trace_ring *ring = pthread_getspecific(tracer->mine);
    uint32_t generation = atomic_load_explicit(&tracer->generation, memory_order_relaxed);
    return ring && ring->generation == generation ? ring : df_trace_join(tracer, ring);
}

/* The ring's own thread only. An event that does not fit is counted. */
static inline void df_trace_put(df_trace_ring *ring, df_trace_event event) {
    if (!ring) return;
    uint64_t written = atomic_load_explicit(&ring->written, memory_order_relaxed);
    /* Pair EMPTIED: the reader is done with the slots that it gave back. */
    if (written - atomic_load_explicit(&ring->read, memory_order_acquire) == ring->capacity) {
        uint64_t lost = atomic_load_explicit(&ring->lost, memory_order_relaxed);
        atomic_store_explicit(&ring->lost, lost + 1, memory_order_relaxed);
        return;
    }
    ring->events[written & (ring->capacity - 1)] = event;
    /* Pair FILLED: the acquire in df_trace_written sees the slot. */
    atomic_store_explicit(&ring->written, written + 1, memory_order_release);
}

/* One reader at a time. Events from `read` up to this count are complete. */
static inline uint64_t df_trace_written(df_trace_ring *ring) {
    return atomic_load_explicit(&ring->written, memory_order_acquire);
}

static inline void df_trace_give_back(df_trace_ring *ring, uint64_t read) {
    atomic_store_explicit(&ring->read, read, memory_order_release);
}

#endif
