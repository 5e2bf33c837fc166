# Both ends of a node whose worker has several calls in flight; see stages/pipeline.pxi.

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.object cimport PyObject

from dflow._core.data cimport FlowInfo, df_header
from dflow._core.engine cimport CALLING, INPUT, Job, Thread, Token, coded_input, this_thread

from dflow._core.engine.signals import is_interrupt


@cython.final
cdef class PipelineRunner(BundleRunner):
    """Calls `function` for a message that is alone, and gives several to `pipeline`.

    `send(headers, values)` gives a flight, whose length says how many went. `gather(flight)` gives
    results, and failures by place, and may shorten it. `finish(flight)` waits for one that is left,
    and gives its result in a tuple, which is empty if it never began. `take_back()` gives up a
    flight.
    """

    cdef object pipeline

    def __init__(self, name, outputs, identity, function, pipeline, *, passes_eos):
        super().__init__(name, outputs, identity, function, passes_eos=passes_eos)
        self.pipeline = pipeline

    def release(self):
        with cython.critical_section(self):
            released, self.pipeline = self.pipeline, None
        del released
        super().release()

    cdef int run(self, Job* job) except -1:
        if job.rows == 1:
            return self.call_alone(job) if job.reason == INPUT else self.finish(job)
        try:
            if job.reason == INPUT:
                self.launch(job, job.inputs, 0)
                if job.rows == 1 or job.role == CALLING:
                    return 0
                job.more = False
            return self.gather(job)
        except BaseException:  # Ctrl-C, which fails every row
            self.pipeline.take_back()
            raise

    cdef int call_alone(self, Job* job) except -1:
        cdef Token* token = job.inputs
        cdef Token* coded = coded_input(token)
        if coded != NULL:
            return self.forward(job, coded, 0)
        if self.passes_eos and token.header.flow_flags & DF_FLAG_EOS:
            if read_value(job.core, token, &job.copied) is None:
                return self.forward(job, token, 0)
        return self.emit_result(job, self.function(*arguments(job, token, False)), 0)

    cdef int launch(self, Job* job, Token* first, int start) except -1:
        """Send the rows from `first`, which is at `start`, and pause. It keeps at least one."""
        flight = self.send(job, first, job.rows - start)
        keep(&job.generator, flight)
        job.rows, job.more, job.only_row = start + max(1, len(flight)), True, first
        return 0

    cdef object send(self, Job* job, Token* token, int count):
        cdef bytes headers = PyBytes_FromStringAndSize(NULL, count * sizeof(df_header))
        cdef df_header* header = <df_header*>PyBytes_AS_STRING(headers)
        cdef list values = []
        cdef int row
        try:
            for row in range(count):
                header[row] = token.header
                if token.partner == NULL:
                    values.append(read_value(job.core, token, &job.copied))
                else:
                    values.extend(arguments(job, token, False))
                token = token.next_row
        except Exception as error:
            if is_interrupt(error):
                raise
            return ()  # it fails alone when its turn comes
        return self.pipeline.send(headers, values)

    cdef int gather(self, Job* job) except -1:
        flight = <object>job.generator
        cdef Token* token = job.inputs
        cdef bint is_simple = self.outputs == 1 and not job.core.graph.by_value
        cdef list results
        cdef dict failures
        cdef int row, rows = job.rows, sent = len(flight)
        results, failures = self.pipeline.gather(flight)
        job.rows = len(flight)
        for row in range(len(results)):
            if is_simple and not failures and is_plain_result(results[row]):
                emit_plain(job, 0, results[row], row)
            else:
                self.answer(job, token, row, failures.get(row), results[row])
            token = token.next_row
        if len(results) < job.rows:
            job.more, job.only_row = True, token
        elif job.rows == sent < rows and job.role == CALLING:  # the stage has added more
            job.rows = rows
            self.launch(job, token, sent)
        return 0

    cdef int finish(self, Job* job) except -1:
        flight = <object>job.generator
        cdef tuple outcome = self.pipeline.finish(flight) if flight else ()
        return self.emit_result(job, outcome[0], 0) if outcome else self.call_alone(job)


@cython.final
cdef class Dispatcher:
    """In a worker: calls `functions[op]` as `call_as` would, with no Python between.

    Any other operation, or one whose function is None, goes to `otherwise`.
    """

    cdef tuple identity, functions
    cdef object otherwise
    cdef Job job  # there is one call at a time

    def __init__(self, tuple identity not None, functions, otherwise):
        self.identity, self.functions, self.otherwise = identity, tuple(functions), otherwise

    def serve(self, int op, FlowInfo info, tuple args not None, /):
        if op < 0 or self.functions[op] is None:
            return self.otherwise(op, info, args)
        cdef Thread* thread = this_thread()
        cdef Job* job = &self.job
        job.outer, job.identity = thread.job, <PyObject*>self.identity
        job.header = NULL if info is None else &info.header
        thread.job = job
        try:
            if len(args) == 1:
                return awaited(call_one(self.functions[op], args[0]))
            return awaited(self.functions[op](*args))
        finally:
            thread.job = job.outer
