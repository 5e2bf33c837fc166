# DynamicBatch's runner: stacks a batch's inputs, calls the function once, splits the result.

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from dflow._core.data cimport DF_FLAG_EOS, Tensor
from dflow._core.engine cimport Job, Stage, Token, coded_input, place_of_lane

from dflow._core.engine.outcomes import InstanceLost, ThreadLeftBehind
from dflow._core.engine.signals import is_interrupt
from dflow.errors import DfAbortException, GraphClosed


@cython.final
cdef class BatchRunner(NodeRunner):
    """`function` is a Batcher, or stands for one in another process.

    With an `initial` state, each item has its stream's after its arguments, and each result has the
    next after its outputs. A stream then has at most one row in a job.
    """

    cdef bint isolate_errors
    cdef tuple initial

    def __init__(self, name, outputs, identity, function, *, isolate_errors, tuple initial=()):
        super().__init__(name, outputs, identity)
        self.function, self.isolate_errors, self.initial = function, isolate_errors, initial

    cdef int run(self, Job* job) except -1:
        cdef list items = self.items_of(job), results
        if items is None:
            return 0
        try:
            results = self.call(job, items)
        except Exception as error:
            if not self.isolates(job, error):
                raise
        else:
            self.answer_all(job, results)
            return self.keep_states(job, results)
        return self.run_singly(job, items)

    cdef int run_singly(self, Job* job, list items) except -1:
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
        return items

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
        if type(self.function) is Batcher:
            return (<Batcher>self.function).call(items, &job.copied)
        return self.function(items)


cdef inline PyObject** place_of_state(Job* job, Token* row) noexcept nogil:
    """While the row is in a job, nobody else looks there."""
    return &place_of_lane(<Stage>job.stage, row.caller.stream)[0].kept


@cython.final
cdef class Batcher:
    """Takes a list of tuples of arguments, calls `function` once, and gives a result for each.

    `batch` is a DynamicBatch. `converters`, one for each input, make arrays of other values.
    The last arguments, and as many of the `outputs`, are states with their rows on `state_axes`.
    """

    cdef object function, pad, trim
    cdef tuple converters, state_axes
    cdef Py_ssize_t rows  # what to fill a batch up to
    cdef int outputs

    def __init__(self, function, outputs, batch, converters, tuple state_axes=()):
        self.function, self.outputs, self.converters = function, outputs, converters
        self.pad, self.trim, self.state_axes = batch.pad, batch.trim, state_axes
        self.rows = batch.max_size if batch.fill else 0

    def __call__(self, list items not None):
        cdef int64_t copied = 0
        return self.call(items, &copied)

    cdef list call(self, list items, int64_t* copied):
        cdef list lengths = [], inputs = self.inputs_for(items, lengths, copied)
        return self.results_of(self.function(*inputs), len(items), inputs, lengths)

    cdef object acall(self, list items, int64_t* copied):
        """As `call`, for an async function. Every error comes from awaiting what this gives."""
        cdef list lengths = []
        try:
            return await_batch(self, len(items), self.inputs_for(items, lengths, copied), lengths)
        except Exception as error:
            return raising(error)

    cdef list inputs_for(self, list items, list lengths, int64_t* copied):
        """Adds to `lengths` the items' own, for each input that may be trimmed to."""
        cdef Py_ssize_t count = len(items), rows = max(count, self.rows)
        cdef list inputs = [], column
        cdef int port
        cdef int states = len(self.state_axes), plain = len(<tuple>items[0]) - states
        for port in range(plain + states):
            column = [(<tuple>item)[port] for item in items]
            if port >= plain:
                inputs.append(join_states(column, self.state_axes[port - plain], rows))
                continue
            if self.converters is not None and not is_tensor(column[0]):
                column = [self.converters[port](value) for value in column]
            if not is_tensor(column[0]):
                inputs.append(column + column[-1:] * (rows - count))
                continue
            inputs.append(stack(column, rows, self.pad))
            copied[0] += inputs[port].nbytes
            if self.trim and len(column[0].shape):
                lengths.append([value.shape[0] for value in column])
        return inputs

    cdef list results_of(self, object result, Py_ssize_t count, list inputs, list lengths):
        cdef Py_ssize_t rows = max(count, self.rows)
        cdef int port, states = len(self.state_axes)
        if awaited(result) is SKIP:
            return [SKIP] * count
        if self.outputs == 1:
            return self.split(result, 0, rows, count, lengths)
        if not isinstance(result, tuple) or len(result) != self.outputs:
            return [result] * count  # emit_result says what is wrong with it
        cdef list columns = []
        for port in range(self.outputs - states):
            columns.append(self.split(result[port], port, rows, count, lengths))
        for port in range(-states, 0):
            columns.append(split_state(result[port], inputs[port], self.state_axes[port], count))
        return list(zip(*columns))

    cdef list split(self, object result, int port, Py_ssize_t rows, Py_ssize_t count, list lengths):
        cdef Py_ssize_t row
        if result is SKIP:
            return [SKIP] * count
        if isinstance(result, dict):
            parts = {k: self.split(v, port, rows, count, lengths) for k, v in result.items()}
            return [{key: part[row] for key, part in parts.items()} for row in range(count)]
        like = result
        if type(result) is Tensor:
            result = array_of(result)
        check_length(result, port, rows)
        own = self.trimmed_lengths(result, port, lengths)
        if own is not None:
            values = [result[row][:own[row]] for row in range(count)]
        else:
            values = [result[row] for row in range(count)]
        return values if like is result else [in_kind(value, like, -1) for value in values]

    cdef list trimmed_lengths(self, object result, int port, list lengths):
        """The items' lengths in the first input that was padded to the length of this result."""
        cdef bint named = self.trim is not True
        if not self.trim or (named and port not in self.trim) or result[0] is SKIP:
            return None
        length = len(result[0]) if has_rows(result[0]) else None
        for own in lengths:
            if max(own) == length:
                return own
        if named:
            raise ValueError(
                f"trim names output {port}, but its items have length {length}, and the padded "
                f"inputs {[max(own) for own in lengths]}; leave it out of trim"
            )
        return None


async def await_batch(Batcher batcher, Py_ssize_t count, list inputs, list lengths):
    return batcher.results_of(await batcher.function(*inputs), count, inputs, lengths)


async def raising(error):
    raise error


cdef inline bint is_tensor(object value) noexcept:
    return cnp.PyArray_Check(value) or type(value) is Tensor


cdef bint has_rows(object value) except -1:
    if isinstance(value, (list, tuple)):
        return True
    return len(getattr(value, "shape", ())) > 0 and hasattr(value, "__getitem__")


cdef bint is_about_the_data(object error) except -1:
    if isinstance(error, (InstanceLost, DfAbortException, GraphClosed)):
        return False
    if not isinstance(error, Exception):
        return False
    return not is_interrupt(error)


cdef int check_length(object result, int port, Py_ssize_t rows) except -1:
    if not has_rows(result):
        found = "a scalar" if hasattr(result, "shape") else type(result).__name__
    elif len(result) != rows:
        found = f"length {len(result)}"
    else:
        return 0
    raise ValueError(
        f"output {port} has {found} for a batch of {rows}; a batched node must give an array, "
        "a list or a dict of those, with one entry along axis 0 for each item"
    )
