/* The nodes that bench/native.py measures. */
#include <dflow.h>
#include <time.h>
#include <unistd.h>

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static int32_t pass_on(dflow_context *context, void *state) {
    dflow_msg *in;
    DFLOW_TRY(dflow_input(context, 0, &in));
    return dflow_emit(context, 0, in);
}

/* Uses 1 ms of CPU time, however long that takes. */
static int32_t work_and_pass_on(dflow_context *context, void *state) {
    int64_t end = read_clock(CLOCK_THREAD_CPUTIME_ID) + 1000000;
    while (read_clock(CLOCK_THREAD_CPUTIME_ID) < end) continue;
    return pass_on(context, state);
}

/* Waits for a byte from the file descriptor "pipe". */
static int32_t wait_and_pass_on(dflow_context *context, void *state) {
    const dflow_param *pipe;
    char byte;
    DFLOW_TRY(dflow_get_param(context, "pipe", DFLOW_PARAM_INT, &pipe));
    return read(pipe->integer, &byte, 1) == 1 ? pass_on(context, state) : DFLOW_FAILED;
}

static int32_t emit_time(dflow_context *context, void *state) {
    void *out;
    DFLOW_TRY(dflow_output(context, 0, DFLOW_INT64, 0, NULL, &out));
    *(int64_t *)out = read_clock(CLOCK_MONOTONIC);
    return DFLOW_OK;
}

DFLOW_NODE(forward, NULL, pass_on, NULL, 0);
DFLOW_NODE(work, NULL, work_and_pass_on, NULL, 0);
DFLOW_NODE(gate, NULL, wait_and_pass_on, NULL, 0);
DFLOW_NODE(stamp, NULL, emit_time, NULL, 0);
