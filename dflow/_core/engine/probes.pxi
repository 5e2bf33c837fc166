# The engine's trace points, and the examination of long calls.

from libc.stdint cimport int64_t, uint32_t, uint64_t

from dflow._core.system cimport add_to, df_now_ns, peek
from dflow._core.tracing cimport (
    CALLED, COPIED, FAILED, QUEUED, WAITED, WORKED, EventKind, df_trace_began, df_trace_mine,
    df_trace_ring, is_tracing, record, tracer, unwatch, watch,
)


cdef extern from * nogil:
    """
    #include <fcntl.h>
    #include <sys/resource.h>

    static inline int64_t df_thread_cpu_ns(void) {
        struct timespec used;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
        return (int64_t)used.tv_sec * 1000000000 + used.tv_nsec;
    }

    /* How often this thread has given up its CPU of its own accord. */
    static inline int64_t df_thread_sleeps(void) {
        struct rusage usage;
        return getrusage(RUSAGE_THREAD, &usage) == 0 ? usage.ru_nvcsw : 0;
    }

    /* How long this thread has waited for a CPU in all, or -1 if the system does not say. */
    static inline int64_t df_thread_delay_ns(void) {
        char text[80] = {0};
        long long delay, turns;
        int file = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
        if (file < 0) return -1;
        int known = read(file, text, sizeof text - 1) > 0
                    && sscanf(text, "%*s %lld %lld", &delay, &turns) == 2 && turns;
        close(file);
        return known ? delay : -1;
    }
    """
    int64_t thread_cpu_ns "df_thread_cpu_ns"()
    int64_t thread_sleeps "df_thread_sleeps"()
    int64_t thread_delay_ns "df_thread_delay_ns"()

cdef enum:
    COUNT_BITS = 21
    WORTH_A_READING_NS = 500000  # of the thread's delay, which takes microseconds
    MOST_CROWDING = 10  # threads to a CPU


cdef void begin_probe(Probe* probe, Stage stage, Job* job) noexcept nogil:
    cdef df_trace_ring* ring = df_trace_mine(&tracer) if is_tracing() else NULL
    cdef Token* token = job.inputs
    cdef int _row
    probe.traced = ring != NULL
    probe.examined = job.is_long
    if probe.examined:
        probe.watch.samples = probe.watch.holding = probe.watch.excluded = 0
        probe.delay = -1
        if probe.traced:
            watch(&probe.watch, stage.trace_id, stage.is_native)
            if peek(&stage.expected_ns) >= WORTH_A_READING_NS or peek(&stage.long_runs) == 0:
                probe.delay = thread_delay_ns()
        probe.sleeps = thread_sleeps()
        probe.cpu = thread_cpu_ns()
    probe.start = df_now_ns()
    if ring != NULL:
        probe.outer_place = ring.place
        ring.place = <int64_t>stage.trace_id << 16 | job.instance
        for _row in range(job.rows if job.reason == INPUT else 0):
            record_taken(ring, stage, job.instance, token, probe.start)
            token = token.next_row


cdef void end_probe(Probe* probe, Stage stage, Job* job) noexcept nogil:
    cdef int64_t end = df_now_ns()
    if probe.examined:
        examine(probe, stage, end - probe.start)
    # A call that outlasts its recording belongs in no other.
    if probe.traced and is_tracing() and probe.start >= df_trace_began(&tracer):
        record_call(probe, stage, job, end)


cdef inline void record_call(Probe* probe, Stage stage, Job* job, int64_t end) noexcept nogil:
    cdef df_trace_ring* ring = df_trace_mine(&tracer)
    cdef uint64_t transaction = job.inputs.header.transaction_id
    cdef uint32_t subject = stage.trace_id
    cdef int rows = job.rows if job.reason == INPUT else 0
    if ring == NULL:
        return
    ring.place = probe.outer_place
    record(ring, CALLED, subject, job.instance, probe.start, end, transaction, rows)
    if probe.examined:
        record(ring, WORKED, subject, 0, end - probe.own, end, packed(probe), probe.cpu)
    if job.copied:
        record(ring, COPIED, subject, job.instance, end, end, transaction, job.copied)
    if job.failed:
        record(ring, FAILED, subject, job.instance, end, end, transaction, job.failed)


cdef void examine(Probe* probe, Stage stage, int64_t elapsed) noexcept nogil:
    """Time for which a busy machine withheld the CPU counts as neither computing nor sleeping."""
    cdef int64_t delay = -1 if probe.delay < 0 else thread_delay_ns()
    probe.cpu = min(thread_cpu_ns() - probe.cpu, elapsed)
    probe.own = elapsed
    if delay >= 0:
        probe.own = max(elapsed - (delay - probe.delay), probe.cpu)
    elif probe.cpu * MOST_CROWDING >= elapsed and probe.sleeps and thread_sleeps() == probe.sleeps:
        # It never slept. One that hardly ran may have meant to, and been held up for as long.
        probe.cpu = elapsed
    if probe.traced:
        unwatch(&probe.watch)
    add_to(&stage.examined_ns, probe.own)
    add_to(&stage.cpu_ns, probe.cpu)
    add_to(&stage.gil_samples, probe.watch.samples)
    add_to(&stage.gil_holding, probe.watch.holding)
    add_to(&stage.gil_excluded, probe.watch.excluded)


cdef uint64_t packed(Probe* probe) noexcept nogil:
    cdef uint64_t scale = (probe.watch.samples >> COUNT_BITS) + 1
    return (
        probe.watch.samples // scale
        | probe.watch.holding // scale << COUNT_BITS
        | probe.watch.excluded // scale << 2 * COUNT_BITS
    )


cdef void note(Stage stage, EventKind kind, Token* token, int64_t value) noexcept nogil:
    cdef int64_t now = df_now_ns()
    cdef uint64_t transaction = 0 if token == NULL else token.header.transaction_id
    record(df_trace_mine(&tracer), kind, stage.trace_id, 0, now, now, transaction, value)


cdef void note_queued(Stage stage, Token* token) noexcept nogil:
    cdef int64_t now = df_now_ns()
    cdef df_trace_ring* ring = df_trace_mine(&tracer)
    token.queued_at = now
    record(ring, QUEUED, stage.trace_id, 0, now, now, token.transaction, stage.queued)


cdef void note_taken(Stage stage, int instance, Token* token, int64_t now) noexcept nogil:
    record_taken(df_trace_mine(&tracer), stage, instance, token, now)


cdef inline void record_taken(
    df_trace_ring* ring, Stage stage, int instance, Token* token, int64_t now
) noexcept nogil:
    # A message that came before the recording began has some older time.
    cdef int64_t since = min(now, max(token.queued_at, df_trace_began(&tracer)))
    cdef int64_t depth = peek(&stage.queued)
    record(ring, WAITED, stage.trace_id, instance, since, now, token.transaction, depth)


cdef void note_call(Stage stage, int instance, Token* token, int64_t start) noexcept nogil:
    cdef df_trace_ring* ring = df_trace_mine(&tracer)
    cdef uint64_t transaction = 0 if token == NULL else token.header.transaction_id
    start = max(start, df_trace_began(&tracer))
    record(ring, CALLED, stage.trace_id, instance, start, df_now_ns(), transaction, token != NULL)
