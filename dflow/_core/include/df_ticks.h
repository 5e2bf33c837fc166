/* The processor's own counter, for timing every job: it costs a third of what the clock does.
 * Only differences mean anything, and nothing but statistics and scheduling hints may use them.
 */
#ifndef DF_TICKS_H
#define DF_TICKS_H

#include <stdint.h>

#include "df_park.h"

enum { DF_CALIBRATION_NS = 200000, DF_CALIBRATION_TRIES = 4 };

static inline int64_t df_ticks(void) {
#if defined(__x86_64__)
    return (int64_t)__builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    int64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return df_now_ns();
#endif
}

/* Both at one instant. Of a few tries it takes the quickest, in which nothing came between. */
static inline void df_read_both(int64_t *ns, int64_t *ticks) {
    int64_t quickest = INT64_MAX;
    for (int i = 0; i < DF_CALIBRATION_TRIES; i++) {
        int64_t before = df_ticks(), now = df_now_ns(), taken = df_ticks() - before;
        if (taken < quickest) quickest = taken, *ns = now, *ticks = before + taken / 2;
    }
}

/* Takes DF_CALIBRATION_NS. */
static inline double df_measure_tick_ns(void) {
    int64_t first_ns = 0, first_ticks = 0, ns = 0, ticks = 0;
    df_read_both(&first_ns, &first_ticks);
    do df_read_both(&ns, &ticks);
    while (ns - first_ns < DF_CALIBRATION_NS || ticks == first_ticks);
    return (double)(ns - first_ns) / (double)(ticks - first_ticks);
}

#endif
