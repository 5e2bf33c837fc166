# The records of a running graph. Core.lock guards every one of them, except that a Job belongs to
# the thread that runs it. docs/architecture.md follows a message through them.

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from dflow._core.message cimport df_header
from dflow._core.park cimport df_futex, df_futex_wake, df_mutex


cdef extern from *:
    """
    #define DF_NEVER INT64_MAX
    #define DF_WHOLE_CREDIT UINT64_C(1)
    static inline void *df_zeroed(size_t size) {
        void *memory = calloc(1, size ? size : 1);
        if (!memory) Py_FatalError("dflow: no memory left for the scheduler's records");
        return memory;
    }
    """
    const int64_t NEVER "DF_NEVER"
    const uint64_t WHOLE_CREDIT "DF_WHOLE_CREDIT"
    void* zeroed "df_zeroed"(size_t size) noexcept nogil


# What a token is. All but VALUE are markers; where markers meet in a join, the greatest wins.
cdef enum Kind:
    VALUE
    END  # nothing more comes of this item on this port
    SKIPPED
    DROPPED
    ERROR

# What reached the outputs, as bits of Item.outcome.
cdef enum:
    SAW_DROP = 1
    SAW_VALUE = 2
    SAW_ERROR = 4

# Who reads a stream's results.
cdef enum Reader:
    ONE_CALL
    MAP
    FETCH

# Why a sleeping caller wants to be woken, as bits.
cdef enum:
    ON_RESULT = 1
    ON_ADMISSION = 2
    ON_IDLE = 4

# Why a job runs.
cdef enum Errand:
    INPUT
    RESUME  # a generator's next step
    ABORT  # a paused generator whose stream was cancelled
    TIMER
    FLUSH  # the stream has ended
    NOTICE  # another function has reported an exception

# What can run nothing more after a job.
cdef enum Loss:
    NO_LOSS
    INSTANCE_LOST
    NODE_LOST

cdef enum:
    MAX_CAUGHT = 1024


# A value, shared by all the tokens that carry it.
cdef struct Payload:
    Payload* next  # in the trash or the free list
    PyObject* object  # owned, or NULL
    void* native  # owned, or NULL: the value as a native Msg, in place of `object` or beside it
    Token* parts  # the items of a gathered list, owned
    int refs
    bint wrapped  # `object` is a FlowMsg, since its type cannot be told from its value
    bint is_list
    bint shared  # more than one consumer may see it
    bint is_listener  # in the trash: call `object` before dropping it


# One message or marker on one edge.
cdef struct Token:
    Token* next
    Token* partner  # the next token of a joined set
    Payload* payload  # the value, an error's Failure, or NULL
    Stream* stream
    Item* item  # kept live by this token; NULL behind `latest`, where it keeps only the stream
    uint64_t transaction  # unique in the graph, unlike header.transaction_id
    uint64_t key  # position in its stream on this edge, from 1; 0 for a marker that has none
    uint64_t credit  # a transaction's tokens on one edge add up to WHOLE_CREDIT
    Kind kind
    int port
    int origin  # the stage that made this marker or return code
    uint64_t order, batch, signature  # these five serve the stage that holds the token
    int64_t length, arrived
    int64_t queued_at  # set only while the profiler is on
    df_header header


cdef struct Tokens:
    Token* head
    Token* tail
    int64_t count


# A transaction, or one of several results that a node made of its parent. Reading a stream's tree
# children first gives results in order, however markers have overtaken values on the way.
cdef struct Item:
    Item* parent
    Item* first
    Item* last
    Item* prev
    Item* next
    Stream* stream
    Token* results  # what reached the outputs and is unread
    int64_t live  # tokens in flight, plus children that are not done; 0 means done
    uint64_t reported  # the outputs that it has reached, for a FETCH stream
    int outcome
    bint counted  # a fed transaction
    bint cut  # cancelled before it was done


# The transactions of one reader: a call, a map, or all of feed and fetch. The unit of cancelling.
cdef struct Stream:
    Item top  # its children are the transactions
    Stream* prev
    Stream* next
    uint64_t* counters  # the last key given at each outlet that numbers its tokens
    PyObject* listener  # owned; called once, when the transaction ends or is cancelled
    uint64_t serial
    int64_t refs
    int64_t transactions  # in the tree, live or unread
    int64_t backlog  # items that are done and unread
    int64_t limit  # the backlog at which generators pause
    int sleepers
    Reader reader
    bint keeps_markers  # its reader wants to hear of skips and drops
    bint cancelled
    bint abandoned  # its reader is gone
    bint holds_up  # some stage waits for this stream to move
    unsigned long thread  # the last to read it


# A thread that sleeps until another wakes it. Lives on that thread's stack.
cdef struct Sleeper:
    Sleeper* prev
    Sleeper* next
    df_futex woken
    Stream* stream
    int wants
    bint helps  # a caller that would run its own messages
    bint summoned  # a worker that was woken to run something


# One result of a job, before it becomes a token.
cdef struct Emission:
    PyObject* object  # owned, or NULL
    void* native  # as a Payload's
    Kind kind
    int port
    int row  # which input of a batch it answers
    bint wrapped
    bint shared
    bint has_header  # otherwise the input's is carried on
    df_header header


# One call of user code. Between begin and finish it belongs to the thread that runs it.
cdef struct Job:
    Job* next
    Job* outer  # the job that this thread was in before
    Core* core
    void* stage
    void* runner
    PyObject* identity  # borrowed: the instance's (device id, instance id, instance count)
    df_header* header  # of the message in hand
    Token* inputs  # one set, linked by `partner`; a batch links its sets by `next`
    int rows
    int instance
    Errand errand
    bint expands  # may give any number of results
    bint fresh  # what the runner holds belongs to a stream that has ended
    bint is_long
    bint is_fed  # its input came through feed, so no caller will ever see an exception
    int64_t now  # the graph's clock, for a stage with a timer
    bint is_timed
    int relay  # how many of the following stages it may run too; see CallStage.plan_relay

    # Set by the runner.
    Emission* emitted
    int count, capacity
    int relayed  # how many it has entered; `runner` is the last one's
    int64_t copied
    int64_t wake_at
    bint more  # it has paused, and wants to be resumed
    bint holds  # it keeps data that a flush would release
    int failed
    Loss lost

    # Kept by the stage.
    Tokens outbox
    uint64_t* credit  # by port: what is left of the input's
    bint running


cdef struct Core:
    df_mutex lock
    void** outer  # the graphs in which this one is nested; only compared, never followed
    int outer_count

    void** stages  # in topological order
    int stage_count
    void* dirty  # stages to advance before the lock is released
    void* held  # stages that wait for a reader
    bint release_held
    void* ready_head  # stages with a job for any thread, oldest first
    void* ready_tail
    int ready  # these, and stages with a job for a thread of their own
    int urgent  # those in the list that should not wait for a passing caller
    int running

    Sleeper* callers
    Sleeper* idle_workers
    Sleeper* keeper  # the idle worker that sleeps with a time limit
    int64_t keeper_until
    int cap  # 0 means that callers run everything
    int threads, starting, summoned, working
    bint has_native  # some stage's jobs run without the GIL
    int seekers  # workers that wait for the GIL, to run Python
    bint sweeper  # a worker waits for the GIL, only to empty the trash
    bint watching  # the keeper looks for neglected work every tick
    bint watch_renewed
    uint64_t tick
    unsigned int steps
    PyObject* spawn  # borrowed: starts a pool thread

    int64_t next_timer
    int64_t manual_clock  # negative unless a test drives the clock
    int timed_waits  # stream-input nodes that will wake by themselves

    Stream* streams
    Stream* feed
    Stream* solo  # the map that has a stateful graph to itself
    uint64_t epoch  # counts the ends of such maps
    uint64_t serial
    int counter_count
    int outputs
    int64_t* unread  # by output: results that wait for fetch
    uint64_t* caught  # transaction ids with a reported exception, ascending
    int caught_count
    uint64_t voided  # fed transactions up to this one were lost with an instance

    Payload* trash  # what must be released without the lock
    int trash_count, listeners_due
    int native_trash  # those that have no object, and so need no GIL either
    Token* free_tokens
    Payload* free_payloads
    Item* free_items
    Stream* free_streams
    int spare_tokens, spare_payloads, spare_items, spare_streams

    int64_t fed, delivered, skipped, dropped, failed, cancelled, in_flight
    bint by_value
    bint refusing  # closing: no new transactions
    bint stopping  # threads must leave
    bint broken  # a node has no instance left
    bint degraded  # a node has lost an instance


cdef inline void append(Tokens* tokens, Token* token) noexcept nogil:
    token.next = NULL
    if tokens.head == NULL:
        tokens.head = token
    else:
        tokens.tail.next = token
    tokens.tail = token
    tokens.count += 1


cdef inline Token* pop_after(Tokens* tokens, Token* before) noexcept nogil:
    """Unlink the token that follows `before`, or the first if that is NULL."""
    cdef Token* token
    if before == NULL:
        token = tokens.head
        tokens.head = token.next
    else:
        token = before.next
        before.next = token.next
    if token.next == NULL:
        tokens.tail = before
    token.next = NULL
    tokens.count -= 1
    return token


cdef inline Token* pop(Tokens* tokens) noexcept nogil:
    return pop_after(tokens, NULL)


cdef inline uint64_t output_bit(int output) noexcept nogil:
    return <uint64_t>1 << (output & 63)


cdef inline uint64_t scramble(uint64_t x) noexcept nogil:
    """SplitMix64's output function."""
    x = (x ^ (x >> 30)) * <uint64_t>0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * <uint64_t>0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef inline bint is_idle(Core* core) noexcept nogil:
    return core.running == 0 and core.ready == 0


cdef inline void enlist(Sleeper** sleepers, Sleeper* sleeper) noexcept nogil:
    sleeper.woken = 0
    sleeper.prev = NULL
    sleeper.next = sleepers[0]
    if sleeper.next != NULL:
        sleeper.next.prev = sleeper
    sleepers[0] = sleeper


cdef inline void delist(Sleeper** sleepers, Sleeper* sleeper) noexcept nogil:
    if sleeper.prev == NULL:
        sleepers[0] = sleeper.next
    else:
        sleeper.prev.next = sleeper.next
    if sleeper.next != NULL:
        sleeper.next.prev = sleeper.prev


cdef inline void wake(Sleeper** sleepers, Sleeper* sleeper) noexcept nogil:
    """The sleeper needs the lock to return, so its record outlives this call."""
    delist(sleepers, sleeper)
    sleeper.woken = 1
    df_futex_wake(&sleeper.woken, 1, False)


cdef inline void wake_callers(Core* core, Stream* stream, int reason) noexcept nogil:
    """Wake the callers that wait for `reason` on `stream`, or on any stream if it is NULL."""
    cdef Sleeper* sleeper = core.callers
    cdef Sleeper* following
    if stream != NULL and stream.sleepers == 0:
        return
    while sleeper != NULL:
        following = sleeper.next
        if sleeper.wants & reason and (stream == NULL or sleeper.stream == stream):
            wake(&core.callers, sleeper)
        sleeper = following
