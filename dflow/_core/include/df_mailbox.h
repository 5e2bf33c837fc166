/* Two mailboxes in shared memory, over which a process and its worker take strict turns.
 *
 * A side fills the other's box and posts it, then waits for its own. So each box has one writer
 * and one receiver, never both at once, and a process that dies leaves no lock held.
 */
#ifndef DF_MAILBOX_H
#define DF_MAILBOX_H

#include "df_cpus.h"
#include "df_park.h"

enum {
    DF_MAILBOX_BYTES = 128 << 10,
    DF_MAILBOX_STOP = 1, /* the low bit of `posts` */
    DF_MAILBOX_POST = 2,
    DF_SPIN_NS = 150000,    /* longer than a wake-up, or two sleepers would never get to spin */
    DF_SPIN_ALONE_NS = 3000, /* after this, offer the core to whoever else wants it */
    DF_SPIN_MAX_PENALTY = 64,
    DF_CROWDED_TURNS = 64, /* on the peer's core, in a row, before a receiver looks for another */
};

typedef struct {
    _Alignas(2 * DF_CACHE_LINE) _Atomic uint32_t sleeping; /* the receiver is, or is about to be */
    _Alignas(2 * DF_CACHE_LINE) df_futex posts;
    _Atomic int32_t poster_cpu; /* a hint: where the writer last ran */
    uint64_t total; /* bytes of the whole message, of which `data` holds the next part */
    char data[DF_MAILBOX_BYTES];
} df_mailbox;

typedef struct {
    df_mailbox to_worker, to_parent;
    _Alignas(2 * DF_CACHE_LINE) _Atomic uint64_t calls_begun; /* read once the worker is dead */
} df_mailboxes;

/* The receiver's private state. All zeroes to begin with, but for the two flags. */
typedef struct {
    uint32_t seen;
    uint32_t penalty, skips; /* each spin in vain doubles the waits that then do not spin */
    uint32_t crowded_turns;
    bool may_spin, may_move;
} df_mailbox_receiver;

static inline void df_mailbox_post(df_mailbox *box) {
    atomic_store_explicit(&box->poster_cpu, df_current_cpu(), memory_order_relaxed);
    /* Pair POSTED. Pair ASLEEP: either this sees the sleeper, or its futex sees this post. */
    atomic_fetch_add_explicit(&box->posts, DF_MAILBOX_POST, memory_order_seq_cst);
    if (atomic_load_explicit(&box->sleeping, memory_order_seq_cst))
        df_futex_wake(&box->posts, 1, true);
}

/* Any thread, at any time. Stays set. */
static inline void df_mailbox_stop(df_mailbox *box) {
    atomic_fetch_or_explicit(&box->posts, DF_MAILBOX_STOP, memory_order_seq_cst);
    df_futex_wake(&box->posts, 1, true);
}

static inline bool df_mailbox_stopped(df_mailbox *box) {
    return atomic_load_explicit(&box->posts, memory_order_relaxed) & DF_MAILBOX_STOP;
}

/* True, once, for each post. */
static inline bool df_mailbox_take(df_mailbox *box, df_mailbox_receiver *receiver) {
    /* Pair POSTED: sees `total` and `data`. */
    uint32_t posts = atomic_load_explicit(&box->posts, memory_order_acquire) & ~DF_MAILBOX_STOP;
    if (posts == receiver->seen) return false;
    receiver->seen = posts;
    return true;
}

/* df_mailbox_take, tried for a short while if that has lately paid. */
static inline bool df_mailbox_spin(df_mailbox *box, df_mailbox_receiver *receiver) {
    if (!receiver->may_spin) return df_mailbox_take(box, receiver);
    if (receiver->skips) {
        receiver->skips--;
        return df_mailbox_take(box, receiver);
    }
    /* A peer on this very core cannot answer until it is given the core. */
    bool crowded = atomic_load_explicit(&box->poster_cpu, memory_order_relaxed) == df_current_cpu();
    receiver->crowded_turns = crowded ? receiver->crowded_turns + 1 : 0;
    if (crowded && receiver->may_move && receiver->crowded_turns % DF_CROWDED_TURNS == 0)
        df_leave_cpu();
    for (int64_t start = df_now_ns(), spent = 0; spent < DF_SPIN_NS; spent = df_now_ns() - start) {
        if (crowded || spent > DF_SPIN_ALONE_NS) sched_yield();
        for (int turn = 0; turn < 16; turn++) {
            if (df_mailbox_take(box, receiver)) {
                receiver->penalty /= 2;
                return true;
            }
            df_cpu_relax();
        }
    }
    receiver->skips = receiver->penalty;
    if (receiver->penalty < DF_SPIN_MAX_PENALTY) receiver->penalty = 2 * receiver->penalty + 1;
    return false;
}

/* Sleeps until a post, a signal or timeout_ns (negative: no limit), and with `heed_stop` until the
 * box is stopped. Returns false if the time ran out. Follow it with df_mailbox_take. */
static inline bool df_mailbox_sleep(df_mailbox *box, const df_mailbox_receiver *receiver,
                                    int64_t timeout_ns, bool heed_stop) {
    uint32_t expected = receiver->seen;
    if (!heed_stop && df_mailbox_stopped(box)) expected |= DF_MAILBOX_STOP;
    /* Pair ASLEEP. */
    DF_ANNOUNCE(&box->sleeping, 1);
    bool woken = atomic_load_explicit(&box->posts, memory_order_seq_cst) != expected ||
                 df_futex_wait(&box->posts, expected, timeout_ns, true);
    atomic_store_explicit(&box->sleeping, 0, memory_order_relaxed);
    return woken;
}

static inline void df_mailboxes_begin_call(df_mailboxes *boxes) {
    uint64_t begun = atomic_load_explicit(&boxes->calls_begun, memory_order_relaxed);
    atomic_store_explicit(&boxes->calls_begun, begun + 1, memory_order_relaxed);
}

static inline uint64_t df_mailboxes_calls_begun(df_mailboxes *boxes) {
    return atomic_load_explicit(&boxes->calls_begun, memory_order_relaxed);
}

#endif
