/* What the C drivers share: a check that survives NDEBUG, a time limit, and threads. */
#ifndef CHECK_H
#define CHECK_H

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHECK(condition)                                                            \
    do {                                                                            \
        if (!(condition)) {                                                         \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
            abort();                                                                \
        }                                                                           \
    } while (0)

/* A lost wake-up shows as a test that the alarm kills. */
#define RUN(test) (alarm(60), test(), printf("ok %s\n", #test), fflush(stdout))

/* Runs body(0) .. body(count - 1) at once and waits for them all. */
static inline void in_threads(uintptr_t count, void *(*body)(void *)) {
    pthread_t threads[count];
    for (uintptr_t i = 0; i < count; i++)
        CHECK(pthread_create(&threads[i], NULL, body, (void *)i) == 0);
    for (uintptr_t i = 0; i < count; i++) CHECK(pthread_join(threads[i], NULL) == 0);
}

#endif
