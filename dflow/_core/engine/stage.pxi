# The base of all stages, and what connects them.

cimport cython
from libc.stdint cimport int64_t
from libc.stdlib cimport free

from dflow._core.system cimport free_spares, zeroed

from itertools import count

cdef object trace_ids = count(1)


@cython.no_gc_clear  # a scheduler that is being freed still purges its stages, and reads `crew`
cdef class Stage:
    """One step of a plan, as it runs. It has a lane for each stream that has come to it."""

    def __init__(self, str name not None, int inputs, int outputs):
        self.name = name
        self.trace_id = next(trace_ids)
        self.inputs = inputs
        self.outputs = outputs
        self.outlets = <Outlet*>zeroed(outputs * sizeof(Outlet))
        self.producers = <void**>zeroed(inputs * sizeof(void*))
        self.spare_lanes.size = sizeof(Lane)
        self.balance_ns = FIRST_BALANCE_NS
        self.offered_entry.record = self.watched_entry.record = <void*>self

    def __dealloc__(self):
        for port in range(self.outputs):
            free(self.outlets[port].edges)
        free(self.outlets)
        free(self.producers)
        free(self.reaches)
        free_spares(&self.spare_lanes)

    def connect(self, int port, list edges not None, int counter, bint gathered):
        """Send output `port` along `edges`, each a (stage, input, aside, Ending)."""
        cdef Outlet* outlet = &self.outlets[range(self.outputs)[port]]
        cdef Stage consumer
        cdef int inlet
        cdef Ending ending
        outlet.edges = <Edge*>zeroed(len(edges) * sizeof(Edge))
        outlet.counter = counter
        outlet.gathered = gathered
        for consumer, inlet, aside, ending in edges:
            consumer.producers[range(consumer.inputs)[inlet]] = <void*>self
            consumer.awaited += ending == END_OF_INPUT
            outlet.edges[outlet.count] = Edge(<void*>consumer, inlet, aside, ending)
            outlet.count += 1

    def place(
        self, reaches, *, bint in_order, bint aside, bint is_last, bint feeds_only_outputs,
        bint is_one_for_one,
    ):
        """Tell the stage, once, which of the graph's outputs it feeds, and what lies between."""
        self.reaches = <int*>zeroed(len(reaches) * sizeof(int))
        for output in reaches:
            self.reaches[self.reach_count] = output
            self.reach_count += 1
        self.in_order, self.aside, self.is_one_for_one = in_order, aside, is_one_for_one
        self.is_last, self.feeds_only_outputs = is_last, feeds_only_outputs

    def send_natively(self, int port):
        """Have the port's values made native as they are sent, so that C needs no GIL to read."""
        self.native_ports |= output_bit(port)

    def figures(self):
        """What only its kind of stage counts, for a snapshot. Called without the lock."""
        return {}

    cdef void attach(self) noexcept:
        """It has been given its `core`, and may take records from there."""

    cdef void clear(self) noexcept nogil:
        """Discard what a purge would leave. No thread will use the graph again."""

    # Moving tokens

    cdef void open_lane(self, Lane* lane) noexcept nogil:
        """Set up its own part of a new lane, which is all zeroes."""

    cdef void close_lane(self, Lane* lane) noexcept nogil:
        """The stream has no tokens left, and the lane is about to be freed."""

    cdef bint has_room(self, Lane* lane, int port) noexcept nogil:
        """Whether `accept` may be called. A stage that said no calls made_room when it has."""
        return True

    cdef void accept(self, Lane* lane, int port, Token* token) noexcept nogil:
        """Take over a value. A caller's values on one edge come in order."""

    cdef void mark(self, Lane* lane, int port, Token* token) noexcept nogil:
        """Take over a marker. It may have overtaken values, but no value overtakes it."""

    cdef void end_side(self, Lane* lane, int port) noexcept nogil:
        """Nothing more will come to an input whose edge has END_OF_SIDE."""

    cdef void advance(self, Lane* lane) noexcept nogil:
        """Something has changed: send what can be sent, and say whether a job is ready."""

    cdef bint wind_up(self, Lane* lane) noexcept nogil:
        """No more input will come. True if it has sent all; otherwise it is asked again."""
        return True

    cdef void purge(self, Lane* lane, Caller* caller) noexcept nogil:
        """Discard the tokens that are doomed. If `caller` is given, they are all its own."""

    cdef void expire(self, Lane* lane, int64_t now) noexcept nogil:
        """The time given to set_timer has come."""

    cdef void recall(self, Lane* lane, Token* token) noexcept nogil:
        """The time of the token's own timer has come."""

    cdef bint hurry(self, Lane* lane) noexcept nogil:
        """The graph is closing, so waiting for company is no use. True if that starts work."""
        return False

    cdef void notify(self, Lane* lane) noexcept nogil:
        """Another function has reported an exception."""

    # Jobs

    cdef bint sift(self) noexcept nogil:
        """A thread is about to begin the job. True if messages that are too late went instead."""
        return False

    cdef Job* begin(self) noexcept nogil:
        """Hand out the job that set_ready announced."""
        return NULL

    cdef void publish(self, Job* job) noexcept nogil:
        """Take over what a job that is still running has emitted."""

    cdef bint follow(self) noexcept nogil:
        """If its job has run on into a later stage, hand it over. True if it yet may."""
        return False

    cdef void finish(self, Job* job) noexcept nogil:
        """Take back a job that has run."""

    # Reports

    cdef double time_for(self, Lane* lane, double messages, bint waits) noexcept nogil:
        """The nanoseconds that so many would spend here; with `waits`, if they came now."""
        return 0

    cdef Outlook outlook(self, Lane* lane) noexcept nogil:
        """Its timer need not be considered."""
        return STILL

    cdef void describe(self, Lane* lane, Report* report, int64_t* waiting) noexcept nogil:
        """Add the lane to the stage's report, and to the count of values at each input."""

    cdef int64_t verify(self, Lane* lane) noexcept nogil:
        """In a checked build: `expect` what must be true of the lane whenever the lock is free.

        Gives its share of `queued`.
        """
        return 0
