# The records of a running graph. Core.lock guards every one of them, except that a Job belongs to
# the thread that runs it. docs/architecture.md follows a message through them.

from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint64_t

from dflow._core.data cimport df_header
from dflow._core.system cimport df_futex, list_remove


cdef extern from "<stdint.h>":
    const uint64_t WHOLE_CREDIT "UINT64_C(1)"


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
cdef enum ReaderKind:
    ONE_CALL
    MAP
    FETCH

# Why a sleeping caller wants to be woken, as bits.
cdef enum:
    ON_RESULT = 1
    ON_ADMISSION = 2
    ON_IDLE = 4

# Why a job runs.
cdef enum Reason:
    INPUT
    RESUME  # a generator that has paused
    ABORT  # a paused generator whose stream was cancelled
    TIMER
    FLUSH  # the stream has ended
    NOTICE  # another function has reported an exception

# What can run nothing more after a job.
cdef enum Loss:
    NO_LOSS
    INSTANCE_LOST
    NODE_LOST

cdef struct Core


# A value, shared by all the tokens that carry it.
cdef struct Payload:
    Payload* prev  # in the trash
    Payload* next
    PyObject* object  # owned, or NULL
    void* native  # owned, or NULL: the value as a native Msg, in place of `object` or beside it
    Token* parts  # the items of a gathered list, owned
    int refs
    bint wrapped  # `object` is a FlowMsg, since its type cannot be told from its value
    bint is_list
    bint shared  # more than one consumer may see it
    bint is_listener  # in the trash: call `object` before dropping it


cdef struct Payloads:
    Payload* first
    Payload* last
    int64_t count


# One message or marker on one edge.
cdef struct Token:
    Token* prev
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
    Token* first
    Token* last
    int64_t count


cdef struct Items:
    Item* first
    Item* last
    int64_t count


# A transaction, or one of several results that a node made of its parent. Reading a stream's tree
# children first gives results in order, however markers have overtaken values on the way.
cdef struct Item:
    Item* prev
    Item* next
    Item* parent
    Items children
    Stream* stream
    Tokens results  # what reached the outputs and is unread
    int64_t live  # tokens in flight, plus children that are not done; 0 means done
    uint64_t reported  # the outputs that it has reached, for a FETCH stream
    int outcome
    bint counted  # a fed transaction
    bint cut  # cancelled before it was done


# The transactions of one reader: a call, a map, or all of feed and fetch. The unit of cancelling.
cdef struct Stream:
    Stream* prev
    Stream* next
    Item top  # its children are the transactions
    uint64_t* counters  # the last key given at each outlet that numbers its tokens
    PyObject* listener  # owned; called once, when the transaction ends or is cancelled
    uint64_t serial
    int64_t refs
    int64_t transactions  # in the tree, live or unread
    int64_t backlog  # items that are done and unread
    int64_t limit  # the backlog at which generators pause
    int sleepers
    ReaderKind reader
    bint keeps_markers  # its reader wants to hear of skips and drops
    bint cancelled
    bint abandoned  # its reader is gone
    bint holds_up  # some stage waits for this stream to move
    unsigned long thread  # the last to read it


cdef struct Streams:
    Stream* first
    Stream* last
    int64_t count


# A thread that sleeps until another wakes it. Lives on that thread's stack.
cdef struct Sleeper:
    Sleeper* prev
    Sleeper* next
    df_futex woken
    Stream* stream
    int wants
    bint helps  # a caller that would run its own messages
    bint summoned  # a worker that was woken to run something


cdef struct Sleepers:
    Sleeper* first
    Sleeper* last
    int64_t count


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
    Job* prev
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
    Reason reason
    bint expands  # may give any number of results
    bint fresh  # what the runner holds belongs to a stream that has ended
    bint is_long
    bint is_fed  # its input came through feed, so no caller will ever see an exception
    int64_t now  # the graph's clock, for a stage with a timer
    bint is_timed
    int relay  # how many of the following stages it may run too; see OneToOneStage.reserve_relay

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


cdef inline uint64_t output_bit(int output) noexcept nogil:
    return <uint64_t>1 << (output & 63)


cdef inline uint64_t scramble(uint64_t x) noexcept nogil:
    """SplitMix64's output function."""
    x = (x ^ (x >> 30)) * <uint64_t>0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * <uint64_t>0x94D049BB133111EBULL
    return x ^ (x >> 31)


cdef struct Jobs:
    Job* first
    Job* last
    int64_t count


cdef inline Token* pop(Tokens* tokens) noexcept nogil:
    cdef Token* token = tokens.first
    list_remove(tokens, token)
    return token
