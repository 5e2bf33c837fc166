# The one interface between the scheduler and the stages. Every cdef method here is called with
# Core.lock held, never blocks, and runs no Python code.

from libc.stdint cimport int64_t, uint32_t, uint64_t

from dflow._core.system cimport Spares


cdef enum:
    SAVING_NS = 20000  # by running a job on its caller, and waking no thread
    FIRST_RUNS = 4  # quick ones, after which a new stage is short
    FIRST_BALANCE_NS = -FIRST_RUNS * SAVING_NS
    RECENT_RUNS = 8


# What a lane will do if nobody reads, feeds or cancels anything.
cdef enum Outlook:
    STILL
    MOVING
    BEHIND_PAUSED  # it needs an instance, and paused generators hold those that it could use


# What the end of a stream does on an edge.
cdef enum Ending:
    NO_END
    END_OF_INPUT  # the consumer's lane ends when all such edges have
    END_OF_SIDE  # the consumer is only told


cdef struct Edge:
    void* stage
    int port
    bint aside  # leads to work that only side inputs need
    Ending ending


cdef struct Outlet:
    Edge* edges
    int count
    int counter  # which of a caller's counters numbers its tokens, if the stage does
    bint gathered  # a gather lies downstream, so END markers matter
    bint ends_apart  # its stage ends it by itself, before or after the others


# A stage at one instant, as runtime/report/snapshot.py describes it.
cdef struct Report:
    int64_t calls, messages, retried, dropped, failed, copied, shed
    int64_t unmatched, missed, awaited_input, crowded_input
    int64_t queued, fullest, max_queued, running, delayed
    int64_t oldest_ns, forsaken_ns, overtaking, blocked_port, lost
    double busy_ns
    int64_t examined_ns, cpu_ns, gil_samples, gil_holding, gil_excluded
    bint waits_for_reader, awaits_writer, over_budget, behind_paused, holding, is_short


cdef class Stage:
    cdef Core* core
    cdef readonly str name
    cdef int index
    cdef readonly uint32_t trace_id  # unique in the process
    cdef int inputs, outputs
    cdef int awaited  # the inputs that the end of a stream comes to
    cdef Outlet* outlets
    cdef void** producers  # by input
    cdef int* reaches  # the graph's outputs downstream
    cdef int reach_count
    cdef bint in_order  # markers must not overtake values here
    cdef bint aside  # only side inputs need it
    cdef bint is_last  # no node lies downstream, or none before a gather
    cdef bint feeds_only_outputs
    cdef uint64_t native_ports  # the outputs that a native node reads, as bits
    cdef bint is_native  # its jobs run without the GIL
    cdef bint pauses  # its jobs are generators
    cdef bint mixes  # a job may serve several transactions
    cdef bint calls_each_row  # and is a call for each
    cdef bint retries  # a message that fails may be given another attempt
    cdef int64_t max_age  # in nanoseconds, or 0
    cdef bint is_one_for_one  # each transaction has one result here, so a skip is all of it

    cdef Entries lanes
    cdef Spares spare_lanes  # a kind of stage sets their size

    # The scheduler's view.
    cdef Crew crew
    cdef Job** holders  # or NULL. By instance: the job that keeps it, even while paused
    cdef Job** awaited_holders  # those and any others whose end may let a new job begin
    cdef int awaited_count
    cdef Entry offered_entry, watched_entry
    cdef bint ready, urgent, watched
    cdef bint eager  # waiting for a passing caller would cost messages
    cdef bint patient  # a caller that can add input should do that first
    cdef int next_instance  # while ready: who would run the job
    cdef Caller* owner  # while ready: who may run it in place of a worker, or NULL
    cdef uint64_t ready_tick
    cdef int64_t balance_ns, quick_runs  # see timing.pxd
    cdef bint is_short, is_slow  # before it has been measured, it is neither
    cdef int64_t recent_ns[RECENT_RUNS]  # of the last long jobs
    cdef int64_t long_runs
    cdef int64_t expected_ns  # three in four of those took no longer
    cdef double onward_ns  # scratch space of `time_to_finish`

    cdef int64_t depth, running, queued, max_queued  # the first and last count for each lane
    cdef int64_t delayed  # messages that wait for another attempt
    cdef int64_t calls, messages, retried, dropped, failed, copied, shed
    cdef int64_t unmatched, missed  # side values that no set took; sets that found none
    cdef double busy_ns  # 10,000 calls at once would fill an integer within days
    cdef int64_t examined_ns, cpu_ns, gil_samples, gil_holding, gil_excluded  # atomic; see probes

    cdef void attach(self) noexcept
    cdef void clear(self) noexcept nogil

    cdef void open_lane(self, Lane* lane) noexcept nogil
    cdef void close_lane(self, Lane* lane) noexcept nogil
    cdef bint has_room(self, Lane* lane, int port) noexcept nogil
    cdef void accept(self, Lane* lane, int port, Token* token) noexcept nogil
    cdef void mark(self, Lane* lane, int port, Token* token) noexcept nogil
    cdef void end_side(self, Lane* lane, int port) noexcept nogil
    cdef void advance(self, Lane* lane) noexcept nogil
    cdef bint wind_up(self, Lane* lane) noexcept nogil
    cdef void purge(self, Lane* lane, Caller* caller) noexcept nogil
    cdef void expire(self, Lane* lane, int64_t now) noexcept nogil
    cdef void recall(self, Lane* lane, Token* token) noexcept nogil
    cdef bint hurry(self, Lane* lane) noexcept nogil
    cdef void notify(self, Lane* lane) noexcept nogil

    cdef bint sift(self) noexcept nogil
    cdef Job* begin(self) noexcept nogil
    cdef void publish(self, Job* job) noexcept nogil
    cdef bint follow(self) noexcept nogil
    cdef void finish(self, Job* job) noexcept nogil

    cdef double time_for(self, Lane* lane, double messages, bint waits) noexcept nogil
    cdef Outlook outlook(self, Lane* lane) noexcept nogil
    cdef void describe(self, Lane* lane, Report* report, int64_t* waiting) noexcept nogil
    cdef int64_t verify(self, Lane* lane) noexcept nogil


cdef inline bint is_followed(Stage stage, Caller* caller) noexcept nogil:
    """Whether, in a shared stream, all later callers must leave the stage after this one.

    Work behind a side input outlasts its calls, and must not go back in time.
    """
    return (stage.aside or (caller.leads and not stage.is_last)) and not is_forsaken(caller)


cdef inline bint are_kin(Stage stage, Caller* caller, Caller* other) noexcept nogil:
    """Whether two callers keep their order on leaving the stage, whoever else does."""
    return caller.family != 0 and caller.family == other.family and not stage.is_last


cdef inline bint is_retry(Stage stage, Token* token) noexcept nogil:
    return stage.retries and token.attempts
