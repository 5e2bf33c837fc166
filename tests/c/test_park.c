#include <sys/stat.h>
#include <sys/wait.h>

#include "check.h"
#include "df_park.h"

enum { THREADS = 4, INCREMENTS = 20000, TURNS = 1000 };

static df_mutex mutex;
static long guarded; /* plain on purpose: ThreadSanitizer reports it if the lock does not order it */

static void *increment(void *unused) {
    for (int i = 0; i < INCREMENTS; i++) {
        df_mutex_lock(&mutex);
        guarded++;
        if (i % 1000 == 0) sched_yield(); /* makes the others sleep */
        df_mutex_unlock(&mutex);
    }
    return unused;
}

static void a_mutex_admits_one_thread_at_a_time(void) {
    in_threads(THREADS, increment);
    CHECK(guarded == THREADS * INCREMENTS);
    CHECK(df_mutex_trylock(&mutex) && !df_mutex_trylock(&mutex));
    df_mutex_unlock(&mutex);
}

static void a_wait_lasts_its_timeout_unless_notified_first(void) {
    df_event event = {0};
    int64_t start = df_now_ns();
    CHECK(!df_event_wait(&event, df_event_prepare(&event), 5000000));
    CHECK(df_now_ns() - start >= 5000000);
    CHECK(!df_event_wait(&event, df_event_prepare(&event), 0));

    uint32_t ticket = df_event_prepare(&event);
    df_event_notify(&event);
    CHECK(df_event_wait(&event, ticket, -1));
    CHECK(event.waiters == 0);
}

static void a_notify_with_no_waiter_does_nothing(void) {
    df_event event = {0};
    df_event_prepare(&event);
    df_event_cancel(&event);
    df_event_notify_all(&event);
    CHECK(event.epoch == 0);
}

typedef struct {
    df_event changed;
    _Atomic uint32_t turn;
    uint32_t moves; /* written only by the player whose turn it is */
} game;

static void play(game *g, uint32_t player, uint32_t players) {
    for (uint32_t mine = player; mine < TURNS; mine += players) {
        for (;;) {
            uint32_t ticket = df_event_prepare(&g->changed);
            if (atomic_load_explicit(&g->turn, memory_order_acquire) == mine) break;
            df_event_wait(&g->changed, ticket, -1);
        }
        df_event_cancel(&g->changed);
        CHECK(g->moves++ == mine);
        atomic_store_explicit(&g->turn, mine + 1, memory_order_release);
        if (players == 2) df_event_notify(&g->changed);
        else df_event_notify_all(&g->changed);
    }
}

static game local;

static void *play_locally(void *player) {
    play(&local, (uintptr_t)player, THREADS);
    return NULL;
}

static void no_wake_up_is_lost_between_threads(void) {
    in_threads(THREADS, play_locally);
    CHECK(local.moves == TURNS);
}

static void no_wake_up_is_lost_between_processes(void) {
    int fd = df_memfd_create("test"), status;
    CHECK(fd >= 0 && ftruncate(fd, sizeof(game)) == 0);
    game *shared = mmap(NULL, sizeof(game), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(shared != MAP_FAILED);
    pid_t child = fork();
    CHECK(child >= 0);
    alarm(60); /* the child inherits none */
    play(shared, child == 0, 2);
    if (child == 0) _exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    CHECK(shared->moves == TURNS);
    munmap(shared, sizeof(game));
    close(fd);
}

static void shared_memory_has_no_name_and_closes_on_exec(void) {
    struct stat file;
    int fd = df_memfd_create("test");
    CHECK(fstat(fd, &file) == 0 && file.st_nlink == 0 && file.st_size == 0);
    CHECK(fcntl(fd, F_GETFD) & FD_CLOEXEC);
    close(fd);
}

int main(void) {
    RUN(no_wake_up_is_lost_between_processes);
    RUN(a_mutex_admits_one_thread_at_a_time);
    RUN(a_wait_lasts_its_timeout_unless_notified_first);
    RUN(a_notify_with_no_waiter_does_nothing);
    RUN(no_wake_up_is_lost_between_threads);
    RUN(shared_memory_has_no_name_and_closes_on_exec);
}
