# Makes one call of several items: stacks their arguments, and splits the result.

cimport numpy as cnp
from libc.stdint cimport int64_t

from dflow._core.data cimport Tensor

import numpy as np


cdef list rows_like_first(list items, tuple length_axes):
    """The rows of the items that can be stacked with the first, or None if all can."""
    cdef tuple first = <tuple?>items[0]
    cdef Py_ssize_t row, port
    cdef set unlike = None
    for port in range(len(length_axes)):
        for row in range(1, len(items)):
            if not are_alike((<tuple?>items[row])[port], first[port], length_axes[port]):
                unlike = unlike or set()
                unlike.add(row)
    return None if unlike is None else [row for row in range(len(items)) if row not in unlike]


cdef inline bint are_alike(object value, object like, int free) except -1:
    if not (is_tensor(value) and is_tensor(like)):
        return not (is_tensor(value) or is_tensor(like))
    if cnp.PyArray_CheckExact(value) and cnp.PyArray_CheckExact(like):
        if not same_type(<cnp.ndarray>value, <cnp.ndarray>like):
            return False
        if cnp.PyArray_SAMESHAPE(<cnp.ndarray>value, <cnp.ndarray>like):
            return True
    elif (type(value) is Tensor) != (type(like) is Tensor) or is_masked(value) != is_masked(like):
        return False
    elif is_masked(like) and repr(fill_value_of(value)) != repr(fill_value_of(like)):  # for NaN
        return False
    elif type(like) is not Tensor and not same_type(<cnp.ndarray>value, <cnp.ndarray>like):
        return False
    return mismatch(value, like, free) is None


cdef class Batcher:
    """Takes a list of tuples of arguments, calls `function` once, and gives a result for each.

    `batch` is a DynamicBatch. Each input has a value in `pads`, which extends its axis in
    `length_axes` unless that is -1. The items must be alike, as `rows_with_first` has it.
    """

    cdef object function, trim, doubts
    cdef tuple pads, length_axes
    cdef Py_ssize_t rows  # what to fill a batch up to
    cdef int outputs
    cdef bint pads_in_turn  # `pads` was given as a sequence
    cdef bint runs_alone  # it must be given one item at a time

    def __init__(self, function, doubts, outputs, batch, tuple pads, tuple length_axes):
        self.function, self.outputs, self.doubts = function, outputs, doubts
        self.pads, self.length_axes, self.trim = pads, length_axes, batch.trim
        self.rows = batch.max_size if batch.fill else 0
        self.pads_in_turn = (
            isinstance(batch.pad, (tuple, list))
            and len(batch.pad) == len(pads) > 1
            and all(map(np.isscalar, pads))
        )

    def __call__(self, list items not None):
        cdef int64_t copied = 0
        return self.call(items, &copied)

    cpdef list rows_with_first(self, list items):
        """The rows of the items that may share a call with the first, or None if all may."""
        return [0] if self.runs_alone else rows_like_first(items, self.length_axes)

    cdef list call(self, list items, int64_t* copied):
        cdef dict lengths = {}
        result = self.function(*self.inputs_for(items, lengths, copied))
        return self.results_of(result, len(items), lengths, copied)

    cdef object acall(self, list items, int64_t* copied):
        """As `call`, for an async function. Every error comes from awaiting what this gives."""
        cdef dict lengths = {}
        try:
            return await_batch(self, len(items), self.inputs_for(items, lengths, copied), lengths)
        except Exception as error:
            return raising(error)

    cdef list inputs_for(self, list items, dict lengths, int64_t* copied):
        """Puts in `lengths` the items' own, for each input that may be trimmed to."""
        cdef Py_ssize_t count = len(items), rows = max(count, self.rows)
        cdef list inputs = [], column
        cdef int port, axis
        for port in range(len(self.pads)):
            column, axis = self.column_of(items, port), self.length_axes[port]
            if not is_tensor(column[0]):
                inputs.append(column + column[-1:] * (rows - count))
                continue
            inputs.append(stack_padded(column, rows, self.pad_for(port, items), axis))
            copied[0] += inputs[port].nbytes
            if self.trim and 0 <= axis < len(column[0].shape):
                lengths[port] = [value.shape[axis] for value in column]
        return inputs

    cdef list column_of(self, list items, int port):
        return [(<tuple>item)[port] for item in items]

    cdef object pad_for(self, int port, list items):
        """A sequence that fits the last axis of every array is one value, and not one for each."""
        cdef Py_ssize_t inputs = len(self.pads)
        if not self.pads_in_turn:
            return self.pads[port]
        for value in items[0][:inputs]:
            if is_tensor(value) and (len(value.shape) < 2 or value.shape[-1] != inputs):
                return self.pads[port]
        self.doubts.pad_is_one_value(self.pads)
        return self.pads

    cdef list results_of(self, object result, Py_ssize_t count, dict lengths, int64_t* copied):
        cdef int port
        if awaited(result) is SKIP:
            return [SKIP] * count
        if self.outputs == 1:
            return self.split(result, (0,), count, lengths, copied)
        if not isinstance(result, tuple) or len(result) != self.outputs:
            return [result] * count  # emit_result says what is wrong with it
        cdef list columns = []
        for port in range(self.outputs):
            columns.append(self.split(result[port], (port,), count, lengths, copied))
        return list(zip(*columns))

    cdef list split(
        self, object result, tuple place, Py_ssize_t count, dict lengths, int64_t* copied
    ):
        """`place` is the output's number, and then the keys of the dicts that `result` is in."""
        cdef Py_ssize_t rows = max(count, self.rows), row
        if result is SKIP:
            return [SKIP] * count
        if isinstance(result, dict):
            parts = {}
            for key, value in result.items():
                parts[key] = self.split(value, (*place, key), count, lengths, copied)
            return [{key: part[row] for key, part in parts.items()} for row in range(count)]
        if isinstance(result, tuple):
            self.doubts.check_tuple(result, place, rows)
        elif not (is_tensor(result) or type(result) is list):
            result = self.doubts.rows_of_table(result, place)
        plain = array_of(result) if type(result) is Tensor else result
        check_length(plain, place[0], rows)
        own = self.trimmed_lengths(plain, place, lengths) if self.trim else None
        return split_rows(result, count, own and [slice(length) for length in own], copied)

    cdef list trimmed_lengths(self, object result, tuple place, dict lengths):
        if self.trim is True:
            return self.doubts.lengths_to_cut(result, place, lengths)
        if place[0] not in self.trim or result[0] is SKIP:
            return None
        length = len(result[0]) if has_rows(result[0]) else None
        own = self.doubts.lengths_padded_to(length, place, lengths)
        if own is None:
            raise ValueError(
                f"trim names output {place[0]}, but its items have length {length}, and the "
                f"padded inputs {list(map(max, lengths.values()))}; leave it out of trim"
            )
        return own


async def await_batch(Batcher batcher, Py_ssize_t count, list inputs, dict lengths):
    cdef int64_t copied = 0  # the job may be gone by then
    result = await batcher.function(*inputs)
    return batcher.results_of(result, count, lengths, &copied)


async def raising(error):
    raise error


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
