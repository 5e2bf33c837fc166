/* The mailboxes and the byte ring, with threads standing in for the two processes. */
#define _GNU_SOURCE
#include "check.h"
#include "df_byte_ring.h"
#include "df_mailbox.h"

enum { TURNS = 2000, CAPACITY = 61, STREAM_BYTES = 40000 };

static df_mailboxes boxes;

/* Has no time limit, so a lost wake-up hangs until the alarm. False if the box was stopped. */
static bool await_post(df_mailbox *box, df_mailbox_receiver *receiver) {
    if (df_mailbox_spin(box, receiver)) return true;
    while (!df_mailbox_take(box, receiver)) {
        if (df_mailbox_stopped(box)) return false;
        df_mailbox_sleep(box, receiver, -1, true);
    }
    return true;
}

static void *add_one(void *may_spin) {
    df_mailbox_receiver receiver = {.may_spin = *(bool *)may_spin};
    while (await_post(&boxes.to_worker, &receiver)) {
        df_mailboxes_begin_call(&boxes);
        boxes.to_parent.total = boxes.to_worker.total + 1;
        df_mailbox_post(&boxes.to_parent);
    }
    return NULL;
}

static void take_turns(bool may_spin) {
    pthread_t worker;
    df_mailbox_receiver receiver = {.may_spin = may_spin};
    memset(&boxes, 0, sizeof boxes);
    CHECK(pthread_create(&worker, NULL, add_one, &may_spin) == 0);
    for (uint64_t turn = 0; turn < TURNS; turn++) {
        boxes.to_worker.total = turn;
        df_mailbox_post(&boxes.to_worker);
        CHECK(await_post(&boxes.to_parent, &receiver));
        CHECK(boxes.to_parent.total == turn + 1);
    }
    df_mailbox_stop(&boxes.to_worker);
    CHECK(pthread_join(worker, NULL) == 0);
    CHECK(df_mailboxes_calls_begun(&boxes) == TURNS);
}

static void a_sleeper_takes_every_post_once(void) { take_turns(false); }
static void a_spinner_takes_every_post_once(void) { take_turns(true); }

static _Alignas(2 * DF_CACHE_LINE) char memory[DF_BYTE_RING_HEAD + CAPACITY];
static int bells[2][2]; /* a pipe for each side to sleep on */

static void *stream(void *side) {
    bool writes = *(bool *)side;
    df_byte_ring ring;
    df_byte_ring_attach(&ring, memory, CAPACITY, writes);
    for (int64_t done = 0; done < STREAM_BYTES;) {
        char part[CAPACITY], bell = 0;
        int64_t size = df_byte_ring_ready(&ring), wanted = 1 + done % (writes ? 47 : 29);
        CHECK(size >= 0);
        if (size == 0) {
            df_byte_ring_ask_for_bell(&ring);
            if (df_byte_ring_ready(&ring) == 0) CHECK(read(bells[writes][0], &bell, 1) == 1);
            continue;
        }
        if (size > wanted) size = wanted;
        for (int64_t at = 0; at < size; at++) part[at] = (char)(writes ? done + at : 0);
        if (df_byte_ring_move(&ring, part, size)) CHECK(write(bells[!writes][1], &bell, 1) == 1);
        for (int64_t at = 0; at < size; at++) CHECK(part[at] == (char)(done + at));
        done += size;
    }
    return NULL;
}

static void bytes_arrive_in_order_and_no_bell_is_missed(void) {
    pthread_t writer;
    bool writes = true, reads = false;
    CHECK(pipe(bells[0]) == 0 && pipe(bells[1]) == 0);
    CHECK(pthread_create(&writer, NULL, stream, &writes) == 0);
    stream(&reads);
    CHECK(pthread_join(writer, NULL) == 0);
}

static void an_impossible_position_is_noticed(void) {
    df_byte_ring ring;
    df_byte_ring_attach(&ring, memory, CAPACITY, false);
    atomic_store(&ring.peer->position, CAPACITY + 1);
    CHECK(df_byte_ring_ready(&ring) == -1);
}

int main(void) {
    RUN(a_sleeper_takes_every_post_once);
    RUN(a_spinner_takes_every_post_once);
    RUN(bytes_arrive_in_order_and_no_bell_is_missed);
    RUN(an_impossible_position_is_noticed);
    return 0;
}
