#include <string.h>

#include "check.h"
#include "df_pool.h"
#include "df_tensor.h"

enum { THREADS = 4, BLOCKS = 2000 };

static df_pool pool;

static void size_classes_fit_and_waste_under_a_quarter(void) {
    size_t class_size[DF_POOL_CLASSES] = {0};
    for (size_t size = 0; size <= DF_POOL_LARGEST; size += 1 + size / 4096) {
        size_t room = size;
        int size_class = df_pool_class(&room);
        CHECK(size_class >= 0 && size_class < DF_POOL_CLASSES);
        CHECK(room >= size && (room == 64 || room < size + size / 4 + 1));
        CHECK(class_size[size_class] == 0 || class_size[size_class] == room);
        class_size[size_class] = room;
    }
    size_t largest = DF_POOL_LARGEST, larger = DF_POOL_LARGEST + 1;
    CHECK(df_pool_class(&largest) == DF_POOL_CLASSES - 1 && df_pool_class(&larger) == -1);
    CHECK(df_pool_alloc(&pool, SIZE_MAX - 8, 0) == NULL && pool.live == 0);
}

static void *allocate_and_fill(void *thread) {
    for (size_t i = 0; i < BLOCKS; i++) {
        size_t size = 1 + i * 7 % 900, align = (size_t)32 << i % 6;
        df_block *block = df_pool_alloc(&pool, size, align);
        CHECK((uintptr_t)block->data % align == 0 && (uintptr_t)block->data % 64 == 0);
        memset(block->data, (int)(uintptr_t)thread, size);
        CHECK(((unsigned char *)block->data)[size - 1] == (uintptr_t)thread);
        df_block_release(block);
    }
    return NULL;
}

static void threads_never_get_the_same_memory(void) {
    in_threads(THREADS, allocate_and_fill);
    CHECK(pool.live == 0 && pool.kept > 0);
    df_pool_trim(&pool);
    CHECK(pool.kept == 0);
}

static void a_full_pool_makes_room_for_the_size_in_use(void) {
    df_block *blocks[100];
    for (int i = 0; i < 100; i++) blocks[i] = df_pool_alloc(&pool, 1 << 20, 0);
    for (int i = 0; i < 100; i++) df_block_release(blocks[i]);
    CHECK(pool.kept <= DF_POOL_LIMIT && pool.kept > DF_POOL_LIMIT - (2 << 20));
    df_block_release(df_pool_alloc(&pool, 6 << 20, 0));
    CHECK(pool.kept == (6 << 20) + DF_POOL_ALIGN);
    df_pool_trim(&pool);
}

static df_block shared[BLOCKS];
static int marks[BLOCKS][THREADS];
static df_block_stack finished;
static _Atomic int collected;

static void hand_over(df_block *block) { df_block_stack_push(&finished, block); }

static void collect(void) {
    for (df_block *block = df_block_stack_take(&finished); block; block = block->next) {
        for (int thread = 0; thread < THREADS; thread++) CHECK(((int *)block->data)[thread]++ == 1);
        atomic_fetch_add_explicit(&collected, 1, memory_order_relaxed);
    }
}

static void *mark_and_release(void *thread) {
    for (int i = 0; i < BLOCKS; i++) {
        marks[i][(uintptr_t)thread] = 1;
        df_block_release(&shared[i]);
        if (i % 16 == 0) collect();
    }
    return NULL;
}

static void the_last_user_releases_once_and_sees_every_write(void) {
    for (int i = 0; i < BLOCKS; i++) {
        df_block_init(&shared[i], marks[i], sizeof marks[i], hand_over, NULL);
        for (int user = 1; user < THREADS; user++) df_block_retain(&shared[i]);
    }
    in_threads(THREADS, mark_and_release);
    collect();
    CHECK(collected == BLOCKS);
}

static void a_count_that_overflows_is_refused(void) {
    df_tensor tensor = {.dtype = DF_TYPE_INT32, .ndim = 3, .shape = {1 << 30, 1 << 30, 1}};
    CHECK(df_tensor_count(&tensor) == INT64_C(1) << 60);
    tensor.shape[2] = 0;
    CHECK(df_tensor_count(&tensor) == 0);
    tensor.shape[2] = 2;
    CHECK(df_tensor_count(&tensor) == -1);
    tensor.shape[2] = -1;
    CHECK(df_tensor_count(&tensor) == -1);
}

int main(void) {
    RUN(size_classes_fit_and_waste_under_a_quarter);
    RUN(threads_never_get_the_same_memory);
    RUN(a_full_pool_makes_room_for_the_size_in_use);
    RUN(the_last_user_releases_once_and_sees_every_write);
    RUN(a_count_that_overflows_is_refused);
}
