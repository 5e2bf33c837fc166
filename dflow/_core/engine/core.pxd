# The state that a graph's threads share, in one struct for each concern.

from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from dflow._core.system cimport CHECKED, Spares, df_mutex, expect, peek


# What is fixed before the first message.
cdef struct Wiring:
    void** stages  # in topological order
    int stage_count
    int outputs
    int counter_count  # how many outlets number their tokens
    void** outer  # the graphs in which this one is nested; only compared, never followed
    int outer_count
    bint by_value
    bint has_native  # some stage's jobs run without the GIL


# A stage's place in one list of the agenda.
cdef struct Entry:
    Entry* prev
    Entry* next
    void* stage


cdef struct Entries:
    Entry* first
    Entry* last
    int64_t count


# Which stages have something to do.
cdef struct Agenda:
    Entries dirty  # to advance before the lock is released
    Entries held  # they wait for a reader
    Entries offered  # they have a job for any thread; oldest first
    bint release_held
    int ready  # those offered, and stages with a job for a thread of their own
    int urgent  # those offered that should not wait for a passing caller
    int running  # jobs


# The threads that run any stage's jobs.
cdef struct Pool:
    Sleepers idle
    Sleeper* keeper  # the idle worker that sleeps with a time limit
    int64_t keeper_until
    int cap  # how many may work at once; 0 means that callers run everything
    int threads, starting, summoned, working
    int seekers  # workers that wait for the GIL, to run Python
    bint watching  # the keeper looks for neglected work every tick
    bint watch_renewed
    uint64_t tick
    PyObject* spawn  # borrowed: starts a pool thread


cdef struct Timers:
    int64_t earliest  # no stage's timer is due before this
    int64_t manual_clock  # negative unless a test drives the clock
    int timed_waits  # stream-input nodes that will wake by themselves


# The open streams, and where records come from.
cdef struct Ledger:
    Streams streams
    Stream* solo  # the map that has a stateful graph to itself
    uint64_t epoch  # counts the ends of such maps
    uint64_t serial
    Spares spare_tokens, spare_payloads, spare_items, spare_streams


# What `feed` and `fetch` add.
cdef struct Feeding:
    Stream* stream
    int64_t* unread  # by output: results that wait for fetch
    uint64_t* caught  # transaction ids with a reported exception, ascending
    int caught_count
    uint64_t voided  # fed transactions up to this one were lost with an instance


# What must be released without the lock, newest first.
cdef struct Trash:
    Payloads objects  # these need the GIL
    Payloads natives
    int listeners  # among the objects
    bint sweeper  # a worker waits for the GIL, only to empty the trash


# Transactions. Those fed are the sum of the rest.
cdef struct Totals:
    int64_t fed, delivered, skipped, dropped, failed, cancelled, in_flight


cdef struct Status:
    bint refusing  # closing: no new transactions
    bint stopping  # threads must leave
    bint broken  # a node has no instance left
    bint degraded  # a node has lost an instance


# Only a checked build uses this.
cdef struct Checks:
    int64_t holder  # the thread that has the lock, or 0
    int64_t walk_in  # how many more releases of the lock until all records are walked


cdef struct Core:
    df_mutex lock  # guards all the rest
    unsigned int python_jobs  # begun so far
    Status status
    Wiring graph
    Agenda agenda
    Sleepers callers
    Pool pool
    Timers timers
    Ledger ledger
    Feeding feed
    Trash trash
    Totals totals
    Checks checks


cdef extern from "<pthread.h>" nogil:
    unsigned long pthread_self()


cdef inline bint holds_lock(Core* core) noexcept nogil:
    """Only a checked build knows."""
    return peek(&core.checks.holder) == <int64_t>pthread_self()


cdef inline void expect_locked(Core* core) noexcept nogil:
    if CHECKED:
        expect(holds_lock(core), b"the lock is needed, and is not held")


cdef inline bint is_idle(Core* core) noexcept nogil:
    return core.agenda.running == 0 and core.agenda.ready == 0


cdef inline int64_t trash_count(Core* core) noexcept nogil:
    return core.trash.objects.count + core.trash.natives.count
