# A runner is one instance's side of a job: it reads the inputs, calls user code and records what
# comes of it. All of this happens without Core.lock, and but for `run_native` with the GIL.

from cpython.ref cimport Py_INCREF, PyObject
from libc.stdint cimport int64_t, uint64_t

from dflow._core.message cimport FlowMsg, df_header
from dflow._core.park cimport df_now_ns
from dflow._core.state cimport VALUE, Emission, Job, Kind, Token


cdef class Runner:
    cdef readonly str name
    cdef int outputs
    cdef object identity
    cdef object function
    cdef Runner follower  # the next stage's, if a job of this one may run on into it
    cdef void* follower_stage
    cdef int64_t relayed_at  # when a timed job last went on into the follower
    cdef object choice  # says of each value whether to send it, or None
    cdef uint64_t lowers  # as its stage's
    cdef bint is_native  # it has `run_native` in place of `run`

    cdef void run_native(self, Job* job) noexcept nogil
    cdef bint can_relay_to(self, Runner follower) noexcept
    cdef int run(self, Job* job) except -1
    cdef int emit_result(self, Job* job, object result, int row) except -1
    cdef int emit_failure(self, Job* job, object failure, int row) except -1
    cdef int forward(self, Job* job, Token* token, int row) noexcept nogil
    cdef int reject(self, Job* job, Token* token, str reason) except -1
    cdef object failure(self, Job* job, object error, Token* token)
    cdef object fail(self, Job* job, object error, bint in_caller)


cdef Job** job_slot() noexcept nogil
cdef void grow_emissions(Job* job) noexcept nogil
cdef void retract(Job* job, int keep) noexcept
cdef void lower_emissions(Job* job, uint64_t ports) noexcept
cdef int emit_value(Job* job, int port, object value, int row) except -1
cdef int emit_message(Job* job, int port, FlowMsg msg, int row) except -1
cdef tuple arguments(Job* job, Token* inputs, bint as_messages)


cdef inline void* relay(Job* job, void* runner) noexcept nogil:
    """Move the job on from the runner that it is in to the next, and give that."""
    if job.is_timed:
        (<Runner>runner).relayed_at = df_now_ns()
    job.runner = runner = <void*>(<Runner>runner).follower
    job.identity = <PyObject*>(<Runner>runner).identity
    job.relayed += 1
    return runner


cdef inline Emission* emit_blank(Job* job, int port, Kind kind, int row) noexcept nogil:
    cdef Emission* emission
    if job.count == job.capacity:
        grow_emissions(job)
    emission = &job.emitted[job.count]
    job.count += 1
    emission.object = NULL
    emission.native = NULL
    emission.kind = kind
    emission.port = port
    emission.row = row
    emission.wrapped = emission.shared = emission.has_header = False
    return emission


cdef inline Emission* emit(Job* job, int port, Kind kind, PyObject* borrowed, int row) noexcept:
    cdef Emission* emission = emit_blank(job, port, kind, row)
    if borrowed != NULL:
        Py_INCREF(<object>borrowed)
    emission.object = borrowed
    return emission


cdef inline Emission* emit_under(Job* job, object value, const df_header* header) noexcept:
    """Emit on the first port, with a header of its own."""
    cdef Emission* emission = emit(job, 0, VALUE, <PyObject*>value, 0)
    emission.has_header = True
    emission.header = header[0]
    return emission


cdef inline Token* coded_input(Token* inputs) noexcept nogil:
    """The first message of a set that carries a return code, or NULL."""
    while inputs != NULL and inputs.header.ret_code == 0:
        inputs = inputs.partner
    return inputs
