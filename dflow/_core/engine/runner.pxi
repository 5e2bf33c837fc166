# The one interface between the scheduler and user code.


cdef class Runner:
    """Runs the jobs of one function of one instance of the node called `name`."""

    def __init__(self, str name not None, tuple identity=None):
        self.name = name
        self.identity = identity

    def release(self):
        """Let go of user code. No job is running, and none will."""

    cdef int run(self, Job* job) except -1:
        """Emit the job's results. Unless the job expands, that is exactly one per port and row."""
        raise NotImplementedError

    cdef void run_native(self, Job* job) noexcept nogil:
        """As `run`, without the GIL. It emits its own failures."""

    cdef object fail(self, Job* job, object error, bint in_caller):
        """Answer every row of a job that raised. Never raises: returns an interrupt, or None."""

    cdef bint can_relay_to(self, Runner follower) noexcept:
        """Whether `run` can pass its one result straight to `follower`, when `job.relay` allows."""
        return False
