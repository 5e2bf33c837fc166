/* A bounded pool of aligned blocks, for any thread. All zeroes is an empty pool.
 *
 * Fresh pages cost far more than the copy that fills them, so released blocks are kept, in size
 * classes a quarter of a power of two apart. A block and its header are one allocation.
 */
#ifndef DF_POOL_H
#define DF_POOL_H

#include <stdlib.h>

#include "df_block.h"
#include "df_check.h"
#include "df_park.h"

#define DF_POOL_ALIGN 64
#define DF_POOL_LARGEST ((size_t)32 << 20) /* larger blocks go straight back to the system */
#define DF_POOL_LIMIT ((size_t)64 << 20)   /* the most that is kept, headers included */
#define DF_POOL_CLASSES 77

typedef struct {
    df_mutex lock;
    size_t live; /* blocks that have a user */
    size_t kept; /* bytes in `idle` */
    df_block *idle[DF_POOL_CLASSES];
} df_pool;

typedef struct {
    df_block block;
    size_t footprint; /* of the whole allocation */
    int size_class;   /* -1: too large to keep */
} df_pooled;

_Static_assert(sizeof(df_pooled) <= DF_POOL_ALIGN, "the header fits before the aligned data");

/* The class that holds *size bytes, to whose size *size is raised. */
static inline int df_pool_class(size_t *size) {
    if (*size > DF_POOL_LARGEST) return -1;
    if (*size <= 64) return *size = 64, 0;
    int shift = 61 - __builtin_clzll(*size - 1);
    size_t quarters = ((*size - 1) >> shift) + 1; /* 5..8 */
    *size = quarters << shift;
    return 4 * (shift - 4) + (int)quarters - 4;
}

/* Under the lock. Unlinks all the idle blocks of one class, for df_pool_free_list. */
static inline df_block *df_pool_unlink(df_pool *pool, int size_class) {
    df_block *list = pool->idle[size_class];
    pool->idle[size_class] = NULL;
    for (df_block *b = list; b; b = b->next) pool->kept -= ((df_pooled *)b)->footprint;
    return list;
}

static inline void df_pool_free_list(df_block *list) {
    while (list) {
        df_block *next = list->next;
        free(list);
        list = next;
    }
}

static inline void df_pool_release(df_block *block) {
    df_pool *pool = block->context;
    df_pooled *pooled = (df_pooled *)block;
    df_block *evicted = NULL;
    df_forbid(block->data, block->size);
    df_mutex_lock(&pool->lock);
    pool->live--;
    if (pooled->size_class >= 0) {
        /* Make room at the expense of another class, so that sizes gone out of use do not hold
         * the pool for ever. */
        if (pool->kept + pooled->footprint > DF_POOL_LIMIT)
            for (int other = DF_POOL_CLASSES - 1; other >= 0 && !evicted; other--)
                if (other != pooled->size_class) evicted = df_pool_unlink(pool, other);
        if (pool->kept + pooled->footprint <= DF_POOL_LIMIT) {
            pool->kept += pooled->footprint;
            block->next = pool->idle[pooled->size_class];
            pool->idle[pooled->size_class] = block;
            block = NULL;
        }
    }
    df_mutex_unlock(&pool->lock);
    free(block);
    df_pool_free_list(evicted);
}

/* Uninitialised memory aligned to `align` (0 or a power of two) and to 64 at least. The caller
 * owns the one reference. NULL if there is no memory. */
static inline df_block *df_pool_alloc(df_pool *pool, size_t size, size_t align) {
    if (align < DF_POOL_ALIGN) align = DF_POOL_ALIGN;
    if (size > PTRDIFF_MAX - align) return NULL;
    size_t room = size + align - DF_POOL_ALIGN;
    int size_class = df_pool_class(&room);

    df_mutex_lock(&pool->lock);
    pool->live++;
    df_pooled *pooled = size_class < 0 ? NULL : (df_pooled *)pool->idle[size_class];
    if (pooled) {
        pool->idle[size_class] = pooled->block.next;
        pool->kept -= pooled->footprint;
    }
    df_mutex_unlock(&pool->lock);

    if (!pooled) {
        void *fresh;
        if (posix_memalign(&fresh, DF_POOL_ALIGN, DF_POOL_ALIGN + room) != 0) {
            df_mutex_lock(&pool->lock);
            pool->live--;
            df_mutex_unlock(&pool->lock);
            return NULL;
        }
        pooled = fresh;
        df_forbid((char *)fresh + DF_POOL_ALIGN, room);
        pooled->footprint = DF_POOL_ALIGN + room;
        pooled->size_class = size_class;
    }
    char *first = (char *)pooled + DF_POOL_ALIGN;
    df_block_init(&pooled->block, first + (-(uintptr_t)first & (align - 1)), size,
                  df_pool_release, pool);
    df_permit(pooled->block.data, size);
    return &pooled->block;
}

/* Gives every idle block back to the system. */
static inline void df_pool_trim(df_pool *pool) {
    for (int size_class = 0; size_class < DF_POOL_CLASSES; size_class++) {
        df_mutex_lock(&pool->lock);
        df_block *list = df_pool_unlink(pool, size_class);
        df_mutex_unlock(&pool->lock);
        df_pool_free_list(list);
    }
}

#endif
