/* The one free list: records of one size, kept for reuse. Its owner guards it.
 *
 * A checked build fills each spare record with DF_POISON. Following a pointer in one then crashes,
 * and writing to one, or giving it back again, fails a check.
 */
#ifndef DF_SPARES_H
#define DF_SPARES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "df_check.h"

enum { DF_MAX_SPARES = 4096, DF_POISON = 0xDB };

typedef struct {
    void *first; /* a spare record begins with a pointer to the next */
    size_t size; /* of a record; more than a pointer's */
    int count;
    int64_t *live; /* or NULL. A checked build counts the records in use there, atomically. */
} df_spares;

/* Records are small and bounded by the queues' depths, so running out is not recovered from. */
static inline void *df_zeroed(size_t size) {
    void *memory = calloc(1, size ? size : 1);
    if (!memory) {
        fputs("dflow: no memory left for the scheduler's records\n", stderr);
        abort();
    }
    return memory;
}

static inline bool df_is_poisoned(const df_spares *spares, const unsigned char *record) {
    const unsigned char *rest = record + sizeof(void *);
    return *rest == DF_POISON && !memcmp(rest, rest + 1, spares->size - sizeof(void *) - 1);
}

static inline void df_count_live(df_spares *spares, int change) {
    if (DF_CHECKED && spares->live) __atomic_fetch_add(spares->live, change, __ATOMIC_RELAXED);
}

/* The caller owns the record, and must take all that is in it for rubbish. */
static inline void *df_take_spare(df_spares *spares) {
    void *record = spares->first;
    df_count_live(spares, 1);
    if (!record) return df_zeroed(spares->size);
    df_expect(df_is_poisoned(spares, record), "a record was written to after it was freed");
    memcpy(&spares->first, record, sizeof(void *));
    spares->count--;
    return record;
}

static inline void df_give_spare(df_spares *spares, void *record) {
    df_expect(!df_is_poisoned(spares, record), "a record is freed twice");
    df_count_live(spares, -1);
    if (!DF_RECYCLES || spares->count == DF_MAX_SPARES) {
        free(record);
        return;
    }
    if (DF_CHECKED) memset(record, DF_POISON, spares->size);
    memcpy(record, &spares->first, sizeof(void *));
    spares->first = record;
    spares->count++;
}

/* Makes sure of `count` spare records, for one who keeps records without bound. False if there is no
 * memory for them; those that are left then serve while it lets go of its own. */
static inline bool df_stock_spares(df_spares *spares, int count) {
    while (DF_RECYCLES && spares->count < count) {
        void *record = calloc(1, spares->size);
        if (!record) return false;
        df_count_live(spares, 1);
        df_give_spare(spares, record);
    }
    return true;
}

static inline void df_free_spares(df_spares *spares) {
    while (spares->first) {
        free(df_take_spare(spares));
        df_count_live(spares, -1);
    }
}

#endif
