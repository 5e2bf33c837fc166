# The one interface between the scheduler and the stages. Every cdef method here is called with
# Core.lock held, never blocks, and runs no Python code.

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t


cdef enum:
    SHORT_SCORE = 4  # a stage whose score has reached this is short
    TOP_SCORE = 2 * SHORT_SCORE  # one slow run, such as a garbage collection, is forgiven
    TIMING_STRIDE = 31  # a stage with the top score is timed once in so many runs


cdef struct Edge:
    void* stage
    int port
    bint aside  # leads to work that only `latest` needs


cdef struct Outlet:
    Edge* edges
    int count
    int counter  # which of a stream's counters numbers its tokens, if the stage does
    bint gathered  # a gather lies downstream, so END markers matter


cdef struct Instance:
    Sleepers idle  # its own thread, while that is asleep
    uint64_t last_used
    bint busy
    bint lost


@cython.final
cdef class Crew:
    cdef Instance* instances
    cdef int size, alive
    cdef bint pinned
    cdef void** stages
    cdef int stage_count
    cdef uint64_t uses


cdef class Stage:
    cdef Core* core
    cdef readonly str name
    cdef int index
    cdef readonly uint32_t trace_id  # unique in the process
    cdef int inputs, outputs
    cdef Outlet* outlets
    cdef void** producers  # by input
    cdef uint64_t reaches  # the graph's outputs downstream, as bits
    cdef bint in_order  # markers must not overtake values here
    cdef uint64_t native_ports  # the outputs that a native node reads, as bits
    cdef bint is_native  # its jobs run without the GIL
    cdef bint was_full  # a producer waits for room

    # The scheduler's view.
    cdef Crew crew
    cdef Entry dirty_entry, held_entry, offered_entry
    cdef bint dirty, held, ready, urgent
    cdef bint eager  # waiting for a passing caller would cost messages
    cdef bint patient  # a caller that can add input should do that first
    cdef int next_instance  # while ready: who would run the job
    cdef Stream* owner  # while ready: whose message it is
    cdef uint64_t ready_tick
    cdef int score  # rises with each short run, falls with each long one
    cdef int untimed  # runs since the last that was timed
    cdef int64_t wake_at

    cdef int64_t depth, running, queued, max_queued
    cdef int64_t calls, busy_ns, dropped, failed, copied
    cdef int64_t examined_ns, cpu_ns, gil_samples, gil_holding, gil_excluded  # atomic; see probes

    cdef void attach(self) noexcept
    cdef bint has_room(self, int port) noexcept nogil
    cdef void accept(self, int port, Token* token) noexcept nogil
    cdef void mark(self, int port, Token* token) noexcept nogil
    cdef void advance(self) noexcept nogil
    cdef void purge(self) noexcept nogil
    cdef void clear(self) noexcept nogil
    cdef void expire(self, int64_t now) noexcept nogil
    cdef bint flush(self, bint ending) noexcept nogil
    cdef bint is_holding(self) noexcept nogil
    cdef void notify(self) noexcept nogil
    cdef Job* begin(self) noexcept nogil
    cdef void publish(self, Job* job) noexcept nogil
    cdef void finish(self, Job* job) noexcept nogil
    cdef int64_t waiting(self, int port) noexcept nogil
    cdef int blocked_port(self) noexcept nogil
    cdef int64_t running_jobs(self) noexcept nogil
    cdef void verify(self) noexcept nogil
