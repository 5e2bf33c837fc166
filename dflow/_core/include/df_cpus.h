/* Which core a thread is on, and a way for it to leave one that it shares for no reason.
 * It needs _GNU_SOURCE, which Python.h defines. */
#ifndef DF_CPUS_H
#define DF_CPUS_H

#include "df_park.h"

static inline int df_current_cpu(void) { return sched_getcpu(); }

/* The threads of the whole machine that are running or could, or -1. */
static inline int df_runnable_threads(void) {
    int count = -1;
    FILE *file = fopen("/proc/loadavg", "re");
    if (!file) return -1;
    if (fscanf(file, "%*s %*s %*s %d", &count) != 1) count = -1;
    fclose(file);
    return count;
}

/* For a thread that shares its core: move to another, if one must be idle. Its affinity ends as it
 * was. Linux can leave two threads that yield to each other on one core for seconds. */
static inline void df_leave_cpu(void) {
    cpu_set_t allowed, others;
    int runnable = df_runnable_threads(), cpu = df_current_cpu();
    if (runnable < 0 || cpu < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    if (runnable > CPU_COUNT(&allowed)) return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0)
        sched_setaffinity(0, sizeof allowed, &allowed);
}

#endif
