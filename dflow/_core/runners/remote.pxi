# What the hosts of other processes need of the job in hand, and the runner of their bundles.

from dflow._core.data cimport DF_FLAG_EOS, FlowInfo, make_info
from dflow._core.engine cimport INSTANCE_LOST, NODE_LOST, Job, Token, coded_input, this_thread

from dflow._core.engine.outcomes import InstanceLost
from dflow.errors import DfAbortException


def retire_instance():
    """Have the scheduler give this job's instance no more work, whatever comes of the job."""
    cdef Job* job = this_thread().job
    if job != NULL and job.lost != NODE_LOST:
        job.lost = INSTANCE_LOST


def set_current_info(FlowInfo info):
    """Inside `call_as`, change the message in hand. The caller keeps `info` alive meanwhile."""
    cdef Job* job = this_thread().job
    if job != NULL:
        job.header = NULL if info is None else &info.header


cdef class BundleRunner(NodeRunner):
    """Calls `function` with a (header, arguments) for each message of a job.

    It gives an (error, result) for each, so that messages still fail alone.
    """

    cdef bint passes_eos

    def __init__(self, name, outputs, identity, function, *, passes_eos):
        super().__init__(name, outputs, identity)
        self.function = function
        self.passes_eos = passes_eos

    cdef int run(self, Job* job) except -1:
        cdef Token* token = job.inputs
        cdef Token* coded
        cdef list calls = []
        cdef int row
        while token != NULL:
            calls.append(self.call_for(job, token))
            token = token.next_row
        outcomes = iter(self.function([call for call in calls if call is not None]))
        token = job.inputs
        for row in range(job.rows):
            if calls[row] is None:
                coded = coded_input(token)
                self.forward(job, token if coded == NULL else coded, row)
            else:
                error, result = next(outcomes)
                self.answer(job, token, row, error, result)
            token = token.next_row
        return 0

    cdef tuple call_for(self, Job* job, Token* token):
        """None for a message that goes past the function."""
        if coded_input(token) != NULL:
            return None
        cdef tuple values = arguments(job, token, False)
        if self.passes_eos and token.header.flow_flags & DF_FLAG_EOS and values[0] is None:
            return None
        return make_info(&token.header), values

    cdef int answer(self, Job* job, Token* token, int row, object error, object result) except -1:
        if error is None or isinstance(error, DfAbortException):
            try:
                return self.emit_result(job, result if error is None else SKIP, row)
            except Exception as wrong:
                error = wrong
        if isinstance(error, InstanceLost):
            job.lost = NODE_LOST if error.whole_node else max(job.lost, INSTANCE_LOST)
            error = error.__cause__
        return self.emit_failure(job, self.failure(job, error, token), row)
