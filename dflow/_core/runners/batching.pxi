# DynamicBatch's runner: has a job's rows run in one call, or one by one if that fails.

cimport cython
from cpython.object cimport PyObject

from dflow._core.data cimport DF_FLAG_EOS
from dflow._core.engine cimport Job, Stage, Token, coded_input, place_of_lane, publish

from numbers import Real

from dflow._core.engine.outcomes import InstanceLost, ThreadLeftBehind, summary
from dflow._core.engine.signals import is_interrupt
from dflow.errors import DfAbortException, GraphClosed


@cython.final
cdef class BatchRunner(NodeRunner):
    """`function` is a Batcher, or stands for one in another process.

    With an `initial` state, each item has its stream's after its arguments, and each result has the
    next after its outputs. A stream then has at most one row in a job.

    The stage chooses rows under the lock, where it cannot compare Python objects or ask for a
    `cost`. So the rows that turn out not to belong with the first are given back to it.
    """

    cdef bint isolate_errors
    cdef tuple initial, length_axes
    cdef object cost
    cdef double max_cost

    def __init__(
        self, name, outputs, identity, function, *, isolate_errors=False, tuple initial=(),
        tuple length_axes=(), cost=None, double max_cost=0,
    ):
        super().__init__(name, outputs, identity)
        self.function, self.isolate_errors, self.initial = function, isolate_errors, initial
        self.length_axes, self.cost, self.max_cost = length_axes, cost, max_cost

    cdef int run(self, Job* job) except -1:
        cdef list items = self.items_of(job), results
        if items is None:
            return 0
        try:
            results = self.call(job, items)
        except Exception as error:
            if not self.isolates(job, error):
                raise
            reason = summary(error)
        else:
            self.answer_all(job, results)
            return self.keep_states(job, results)
        return self.run_singly(job, items, reason)

    cdef int run_singly(self, Job* job, list items, str reason) except -1:
        """`reason` is why they failed together."""
        cdef Token* token = job.inputs
        cdef list results = [None] * job.rows
        cdef int row
        for row in range(job.rows):
            job.header, job.only_row = &token.header, token
            try:
                result = self.call(job, [items[row]])[0]
                self.answer(job, result, row)
                results[row] = result
            except Exception as error:
                self.fail_alone(job, error, row)
            token = token.next_row
        if type(self.function) is ModelBatcher and all([each is not None for each in results]):
            (<ModelBatcher>self.function).note_needless_failure(reason)
        return self.keep_states(job, results)

    cdef object start(self, Job* job):
        cdef list items = self.items_of(job)
        if items is None:
            return None
        keep(&job.generator, items)
        return (<Batcher?>self.function).acall(items, &job.copied)

    cdef object proceed(self, Job* job, object results, object error):
        cdef Token* token = job.inputs
        cdef int row = 0
        if job.only_row == NULL and error is None:
            self.answer_all(job, results)
            return None
        if job.only_row == NULL and not self.isolates(job, error):
            raise error
        if job.only_row != NULL:
            while token != job.only_row:
                token, row = token.next_row, row + 1
            try:
                if error is not None:
                    raise error
                self.answer(job, results[0], row)
            except Exception as failure:
                self.fail_alone(job, failure, row)
            token, row = token.next_row, row + 1
        if token == NULL:
            return None
        job.header, job.only_row = &token.header, token
        return (<Batcher>self.function).acall([(<list>job.generator)[row]], &job.copied)

    cdef inline list items_of(self, Job* job):
        """None if the job's message has gone past the function."""
        cdef Token* token = coded_input(job.inputs)
        cdef list items = []
        if token != NULL:
            self.forward(job, token, 0)
            return None
        token = job.inputs
        while token != NULL:
            items.append(self.item_for(job, token))
            token = token.next_row
        if job.header.flow_flags & DF_FLAG_EOS and items[0][0] is None:
            self.forward(job, job.inputs, 0)
            return None
        if job.rows > 1:
            items = keep_rows(job, items, self.rows_with_first(items))
        return items if self.cost is None else self.affordable(job, items)

    cdef inline list rows_with_first(self, list items):
        if isinstance(self.function, Batcher):
            return (<Batcher>self.function).rows_with_first(items)
        return rows_like_first(items, self.length_axes)

    cdef list affordable(self, Job* job, list items):
        """The first, and as many more as `max_cost` allows. A bad cost fails its item alone."""
        cdef double total = 0
        cdef Py_ssize_t count = 0
        try:
            while count < len(items) and total <= self.max_cost:
                total += self.cost_of(items[count])
                count += count == 0 or total <= self.max_cost
        except Exception as error:
            if count == 0 or not is_about_the_data(error):
                keep_rows(job, items, [0])
                raise
        return keep_rows(job, items, list(range(count)))

    cdef double cost_of(self, tuple item) except -1:
        cdef Py_ssize_t inputs = len(self.length_axes)
        cost = self.cost(item[0] if inputs == 1 else item[:inputs])
        if not (isinstance(cost, Real) and cost >= 0):
            raise ValueError(f"the batch's cost function gave {cost!r}; give a number from 0 up")
        return cost

    cdef inline bint isolates(self, Job* job, object error) except -1:
        if isinstance(error.__cause__, ThreadLeftBehind):  # the row that hung would take another
            return False
        return self.isolate_errors and job.rows > 1 and is_about_the_data(error)

    cdef int fail_alone(self, Job* job, object error, int row) except -1:
        if isinstance(error, DfAbortException):
            return self.emit_result(job, SKIP, row)
        if not is_about_the_data(error):
            raise error
        if not self.puts_off(job, error, job.only_row):
            self.emit_failure(job, self.failure(job, error, job.only_row), row)
        return 0

    cdef inline int answer_all(self, Job* job, list results) except -1:
        cdef int row
        for row in range(job.rows):
            self.answer(job, results[row], row)
        return 0

    cdef inline tuple item_for(self, Job* job, Token* token):
        cdef tuple values = arguments(job, token, False)
        if not self.initial:
            return values
        cdef PyObject* state = place_of_state(job, token)[0]
        return values + (self.initial if state == NULL else <tuple>state)

    cdef inline int answer(self, Job* job, object result, int row) except -1:
        if not self.initial:
            return self.emit_result(job, result, row)
        cdef tuple parts = <tuple?>result
        return self.emit_result(job, parts[0] if self.outputs == 1 else parts[:self.outputs], row)

    cdef inline int keep_states(self, Job* job, list results) except -1:
        """Last of all, since a job that raises fails every row. One that has failed is None."""
        cdef Token* token = job.inputs
        for result in results if self.initial else ():
            if result is not None:
                keep(place_of_state(job, token), (<tuple>result)[self.outputs:])
            token = token.next_row
        return 0

    cdef list call(self, Job* job, list items):
        if isinstance(self.function, Batcher):
            return (<Batcher>self.function).call(items, &job.copied)
        return self.function(items)


cdef inline PyObject** place_of_state(Job* job, Token* row) noexcept nogil:
    """While the row is in a job, nobody else looks there."""
    return &place_of_lane(<Stage>job.stage, row.caller.stream)[0].kept


cdef list keep_rows(Job* job, list items, list rows):
    """Give the job's other rows back to its stage. `rows` has the first, or is None for all."""
    cdef Token* token = job.inputs
    cdef Py_ssize_t row
    if rows is None or len(rows) == len(items):
        return items
    kept = set(rows)
    for row in range(len(items)):
        token.pause = row not in kept
        token = token.next_row
    publish(job)
    return [items[row] for row in rows]


cdef bint is_about_the_data(object error) except -1:
    if isinstance(error, (InstanceLost, DfAbortException, GraphClosed)):
        return False
    if not isinstance(error, Exception):
        return False
    return not is_interrupt(error)
