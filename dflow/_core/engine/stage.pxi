# The base of all stages, and what connects them.

cimport cython
from libc.stdint cimport int64_t
from libc.stdlib cimport free

from dflow._core.system cimport NEVER, zeroed

from itertools import count

cdef object trace_ids = count(1)


@cython.final
cdef class Crew:
    """The instances of one node, which the stages of its functions share.

    With `pinned`, each instance runs only on a thread of its own.
    """

    def __cinit__(self, int size, int functions, bint pinned):
        self.instances = <Instance*>zeroed(size * sizeof(Instance))
        self.stages = <void**>zeroed(functions * sizeof(void*))
        self.size = self.alive = size
        self.pinned = pinned

    def __dealloc__(self):
        free(self.instances)
        free(self.stages)


@cython.no_gc_clear  # a scheduler that is being freed still purges its stages, and reads `crew`
cdef class Stage:
    """One step of a plan, as it runs. By default it discards what it is given."""

    def __init__(self, str name not None, int inputs, int outputs):
        self.name = name
        self.trace_id = next(trace_ids)
        self.inputs = inputs
        self.outputs = outputs
        self.outlets = <Outlet*>zeroed(outputs * sizeof(Outlet))
        self.producers = <void**>zeroed(inputs * sizeof(void*))
        self.wake_at = NEVER
        self.dirty_entry.stage = self.held_entry.stage = self.offered_entry.stage = <void*>self

    def __dealloc__(self):
        for port in range(self.outputs):
            free(self.outlets[port].edges)
        free(self.outlets)
        free(self.producers)

    def connect(self, int port, list edges not None, int counter, bint gathered):
        """Send output `port` along `edges`, each a (stage, input, aside)."""
        cdef Outlet* outlet = &self.outlets[range(self.outputs)[port]]
        cdef Stage consumer
        cdef int inlet
        outlet.edges = <Edge*>zeroed(len(edges) * sizeof(Edge))
        outlet.counter = counter
        outlet.gathered = gathered
        for consumer, inlet, aside in edges:
            consumer.producers[range(consumer.inputs)[inlet]] = <void*>self
            outlet.edges[outlet.count] = Edge(<void*>consumer, inlet, aside)
            outlet.count += 1

    def place(self, reaches, bint in_order):
        """Tell the stage which of the graph's outputs it feeds, and how to treat markers."""
        for output in reaches:
            self.reaches |= output_bit(output)
        self.in_order = in_order

    def send_natively(self, int port):
        """Have the port's values made native as they are sent, so that C needs no GIL to read."""
        self.native_ports |= output_bit(port)

    cdef void attach(self) noexcept:
        """It has been given its `core`, and may take records from there."""

    cdef bint has_room(self, int port) noexcept nogil:
        """Whether `accept` may be called. A stage that said no calls made_room when it has."""
        return True

    cdef void accept(self, int port, Token* token) noexcept nogil:
        """Take over a value. The values on one edge come in order."""
        discard(self.core, token)

    cdef void mark(self, int port, Token* token) noexcept nogil:
        """Take over a marker. It may have overtaken values, but no value overtakes it."""
        discard(self.core, token)

    cdef void advance(self) noexcept nogil:
        """Something has changed: send what can be sent, and say whether a job is ready."""

    cdef void purge(self) noexcept nogil:
        """Discard the tokens that are doomed."""

    cdef void clear(self) noexcept nogil:
        """Discard what a purge would leave. No thread will use the graph again."""

    cdef void expire(self, int64_t now) noexcept nogil:
        """The time given to set_timer has come."""

    cdef bint flush(self, bint ending) noexcept nogil:
        """No more input is coming for now, or with `ending` at all. True if that starts work."""
        return False

    cdef bint is_holding(self) noexcept nogil:
        """Whether it keeps data of a stream that has not ended."""
        return False

    cdef void notify(self) noexcept nogil:
        """Another function has reported an exception."""

    cdef Job* begin(self) noexcept nogil:
        """Hand out the job that set_ready announced."""
        return NULL

    cdef void publish(self, Job* job) noexcept nogil:
        """Take over what a job that is still running has emitted."""

    cdef void finish(self, Job* job) noexcept nogil:
        """Take back a job that has run."""

    cdef int64_t waiting(self, int port) noexcept nogil:
        """For explanations: the values that wait at an input."""
        return self.queued

    cdef int blocked_port(self) noexcept nogil:
        """For explanations: the output that has a value and no room for it, or -1."""
        return -1

    cdef int64_t running_jobs(self) noexcept nogil:
        """For explanations: how many threads are in this stage's user code."""
        return self.running

    cdef void verify(self) noexcept nogil:
        """In a checked build: `expect` what must be true of it whenever the lock is free."""
