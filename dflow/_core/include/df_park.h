/* Clocks, sleeping and waking, and anonymous shared memory: all that dflow asks of the kernel. */
#ifndef DF_PARK_H
#define DF_PARK_H

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <linux/memfd.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define DF_CACHE_LINE 64
#define DF_NS_PER_S 1000000000

typedef _Atomic uint32_t df_futex;

/* Monotonic, and the same in every process of the machine. */
static inline int64_t df_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * DF_NS_PER_S + now.tv_nsec;
}

/* One turn of a spin loop. */
static inline void df_cpu_relax(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ __volatile__("isb" ::: "memory"); /* `yield` takes no time on most cores */
#endif
}

/* A store that no later seq_cst load may pass. It is an exchange because qemu, running aarch64 on
 * x86-64, lets loads pass a plain seq_cst store, which loses wake-ups. */
#define DF_ANNOUNCE(word, value) (void)atomic_exchange_explicit(word, value, memory_order_seq_cst)

static inline struct timespec df_timespec(int64_t ns) {
    return (struct timespec){.tv_sec = ns / DF_NS_PER_S, .tv_nsec = ns % DF_NS_PER_S};
}

/* Sleeps while *word == expected, for at most timeout_ns (negative: no limit). `shared` says that
 * the word is in memory shared between processes, and must match df_futex_wake's.
 * Returns false if the time ran out. True may be spurious (a signal, say): look again. */
static inline bool df_futex_wait(df_futex *word, uint32_t expected, int64_t timeout_ns,
                                 bool shared) {
    struct timespec limit = df_timespec(timeout_ns);
    long rc = syscall(SYS_futex, word, shared ? FUTEX_WAIT : FUTEX_WAIT_PRIVATE, expected,
                      timeout_ns < 0 ? NULL : &limit, NULL, 0);
    return rc == 0 || errno != ETIMEDOUT;
}

/* Wakes up to `count` sleepers (INT_MAX: all). Change the word first. */
static inline void df_futex_wake(df_futex *word, int count, bool shared) {
    syscall(SYS_futex, word, shared ? FUTEX_WAKE : FUTEX_WAKE_PRIVATE, count, NULL, NULL, 0);
}

/* ---- A lock for the threads of one process. All zeroes is unlocked. Not recursive. ---- */

typedef struct {
    df_futex state;
} df_mutex;

enum { DF_MUTEX_FREE, DF_MUTEX_HELD, DF_MUTEX_CONTENDED, DF_MUTEX_SPINS = 64 };

static inline bool df_mutex_trylock(df_mutex *m) {
    uint32_t expected = DF_MUTEX_FREE;
    /* Pair UNLOCKED: sees all that the last holder wrote. */
    return atomic_compare_exchange_strong_explicit(&m->state, &expected, DF_MUTEX_HELD,
                                                   memory_order_acquire, memory_order_relaxed);
}

static __attribute__((noinline, cold, unused)) void df_mutex_lock_contended(df_mutex *m) {
    for (int spin = 0; spin < DF_MUTEX_SPINS; spin++) {
        uint32_t state = atomic_load_explicit(&m->state, memory_order_relaxed);
        if (state == DF_MUTEX_CONTENDED) break;
        if (state == DF_MUTEX_FREE && df_mutex_trylock(m)) return;
        df_cpu_relax();
    }
    /* Pair UNLOCKED. */
    while (atomic_exchange_explicit(&m->state, DF_MUTEX_CONTENDED, memory_order_acquire) !=
           DF_MUTEX_FREE)
        df_futex_wait(&m->state, DF_MUTEX_CONTENDED, -1, false);
}

static inline void df_mutex_lock(df_mutex *m) {
    if (__builtin_expect(!df_mutex_trylock(m), 0)) df_mutex_lock_contended(m);
}

static inline void df_mutex_unlock(df_mutex *m) {
    /* Pair UNLOCKED. */
    if (atomic_exchange_explicit(&m->state, DF_MUTEX_FREE, memory_order_release) ==
        DF_MUTEX_CONTENDED)
        df_futex_wake(&m->state, 1, false);
}

/* ---- An eventcount. All zeroes is ready for use, in private or in shared memory. ----
 *
 *     waiter                                     notifier
 *     ticket = df_event_prepare(e);              make the condition true;
 *     if (condition) df_event_cancel(e);         df_event_notify(e);
 *     else df_event_wait(e, ticket, timeout);
 *
 * Every prepare is followed by exactly one cancel or wait. */

typedef struct {
    df_futex epoch;
    _Atomic uint32_t waiters;
} df_event;

static inline uint32_t df_event_prepare(df_event *e) {
    /* Pair ANNOUNCED: both sides modify `waiters`, so one of them is second. Either the notifier
     * counts this waiter, or this waiter sees the notifier's condition. */
    atomic_fetch_add_explicit(&e->waiters, 1, memory_order_acq_rel);
    /* Pair NOTIFIED: a ticket of the new epoch comes with its condition. */
    return atomic_load_explicit(&e->epoch, memory_order_acquire);
}

static inline void df_event_cancel(df_event *e) {
    atomic_fetch_sub_explicit(&e->waiters, 1, memory_order_relaxed);
}

/* Returns false if timeout_ns (negative: no limit) ran out. True may be spurious: look again. */
static inline bool df_event_wait(df_event *e, uint32_t ticket, int64_t timeout_ns) {
    bool woken = df_futex_wait(&e->epoch, ticket, timeout_ns, true);
    df_event_cancel(e);
    /* Pair NOTIFIED. */
    return atomic_load_explicit(&e->epoch, memory_order_acquire) != ticket || woken;
}

static inline void df_event_wake(df_event *e, int count) {
    /* Pair ANNOUNCED. */
    if (atomic_fetch_add_explicit(&e->waiters, 0, memory_order_acq_rel) == 0) return;
    /* Pair NOTIFIED. */
    atomic_fetch_add_explicit(&e->epoch, 1, memory_order_release);
    df_futex_wake(&e->epoch, count, true);
}

/* Wake at least one waiter, or all. Neither enters the kernel when nobody waits. */
static inline void df_event_notify(df_event *e) { df_event_wake(e, 1); }
static inline void df_event_notify_all(df_event *e) { df_event_wake(e, INT_MAX); }

/* ---- Shared memory ---- */

/* An empty file in memory with no name in any folder, closed on exec. `label` shows in /proc.
 * The caller sizes, maps and closes it. Returns -1 and sets errno on failure. */
static inline int df_memfd_create(const char *label) {
    int memfd = (int)syscall(SYS_memfd_create, label, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memfd >= 0 || (errno != ENOSYS && errno != EPERM)) return memfd;
    /* A sandbox may forbid that call. A name that is removed at once does as well. */
    for (int attempt = 0; attempt < 100; attempt++) {
        char name[32];
        snprintf(name, sizeof name, "/dflow-%x-%x", (unsigned)getpid(), (unsigned)df_now_ns());
        int fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
        if (fd >= 0) shm_unlink(name);
        if (fd >= 0 || errno != EEXIST) return fd;
    }
    return -1;
}

#endif
