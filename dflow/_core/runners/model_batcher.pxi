# A Batcher for a model, whose file says where its batch and its lengths lie. A model has no side
# effects, so what the file leaves open is found out by running items alone.

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t

import numpy as np

from dflow.errors import GraphError


cdef enum:
    MOST_KINDS = 64  # of items, for which the outputs' shapes are remembered
    PADDING_TRIALS = 4


class Unbatchable(Exception):
    """A batch has shown that the model's items must run alone."""


@cython.final
cdef class ModelBatcher(Batcher):
    """`axes` is a ModelAxes. `converters`, one for each input, make arrays of other values.

    Each item ends with its states, and each result with the next; their rows lie on `state_axes`.
    """

    cdef object axes
    cdef object checker  # a SingleRuns, until it is satisfied; or None
    cdef tuple converters, input_axes, output_axes, state_axes
    cdef dict shapes  # an UnpaddedShape for each trimmed output, by the inputs' other sizes
    cdef int padding_trials  # the batches that have yet to show that padding changes nothing

    def __init__(self, *args, axes, converters, tuple state_axes, bint tries_padding):
        from dflow._core.runners.single_runs import SingleRuns

        super().__init__(*args)
        self.axes, self.converters, self.state_axes = axes, converters, state_axes
        self.input_axes = tuple([each.batch for each in axes.inputs])
        self.output_axes = tuple([each.batch for each in axes.outputs])
        self.runs_alone = axes.runs_alone
        if axes.is_guessed and not axes.runs_alone:
            self.checker = SingleRuns(self.function, axes, state_axes, filled=self.rows)
        self.shapes = {}
        self.padding_trials = PADDING_TRIALS if tries_padding else 0

    cdef list call(self, list items, int64_t* copied):
        cdef list results
        try:
            results = self.call_together(items, copied)
            if not self.padding_trials or self.padding_is_harmless(items, results, copied):
                return results
        except Unbatchable as problem:
            self.stop_batching(str(problem))
        return [self.call([item], copied)[0] for item in items]

    cdef object result_unpadded(self, list items, Py_ssize_t row, int64_t* copied):
        """That item's. It runs alone, or among copies of itself if the model needs so many."""
        try:
            return self.call_together([items[row]], copied)[0]
        except GraphError:
            if self.axes.takes_any_size:
                raise
        return self.call_together([items[row]] * len(items), copied)[0]

    cdef list call_together(self, list items, int64_t* copied):
        cdef Py_ssize_t count = len(items)
        cdef dict lengths = {}
        cdef list inputs = self.inputs_for(items, lengths, copied), columns = []
        cdef int port, states = len(self.state_axes)
        result = self.function(*inputs)
        cdef tuple results = (result,) if self.outputs + states == 1 else tuple(result)
        if self.checker is not None and max(count, self.rows) > 1:
            self.check(inputs, results, count)
        cdef list outputs = []
        for port in range(self.outputs):
            outputs.append(self.rows_first(results[port], port, max(count, self.rows)))
        cdef dict cuts = self.cuts_for(outputs, items, lengths, copied) if lengths else {}
        for port in range(self.outputs):
            columns.append(split_rows(outputs[port], count, cuts.get(port), copied))
        for port in range(-states, 0):
            columns.append(split_state(results[port], inputs[port], self.state_axes[port], count))
        return columns[0] if len(columns) == 1 else list(zip(*columns))

    cdef list inputs_for(self, list items, dict lengths, int64_t* copied):
        cdef Py_ssize_t rows = max(len(items), self.rows)
        cdef list inputs = Batcher.inputs_for(self, items, lengths, copied)
        cdef int port, axis, plain = len(inputs)
        for port in range(plain):
            axis = self.input_axes[port]
            if type(inputs[port]) is list and inputs[port][0] is None:  # an optional input
                inputs[port] = None
            if axis and not (rows == 1 and self.axes.inputs[port].leads_with_one):
                inputs[port] = with_axis_moved(inputs[port], 0, axis)
            if is_masked(inputs[port]) and np.ma.is_masked(inputs[port]):
                self.doubts.warn(
                    (port, "mask"),
                    f"a model cannot see the mask of input {self.axes.inputs[port].name!r}, and "
                    "computes with what lies under it; give it filled(value) instead",
                )
        for port, axis in enumerate(self.state_axes, plain):
            inputs.append(join_states(Batcher.column_of(self, items, port), axis, rows))
        return inputs

    cdef list column_of(self, list items, int port):
        cdef list column = Batcher.column_of(self, items, port)
        if self.converters is None or is_tensor(column[0]):
            return column
        column = [self.converters[port](value) for value in column]
        if len({value is None for value in column}) > 1:
            raise GraphError("only some items have an optional input, so they must run alone")
        return column

    cdef int check(self, list inputs, tuple results, Py_ssize_t count) except -1:
        problem = self.checker.difference(inputs, results, count)
        if problem is not None:
            raise Unbatchable(problem)
        if self.checker.is_satisfied:
            self.checker = None
        return 0

    cdef bint padding_is_harmless(self, list items, list results, int64_t* copied) except -1:
        """If the shortest item gives another result alone, only first axes are padded from now."""
        from dflow._core.runners.single_runs import are_same

        inner = [(port, axis) for port, axis in enumerate(self.length_axes) if axis > 0]
        sizes = [[np.shape(item[port])[axis:axis + 1] for port, axis in inner] for item in items]
        if min(sizes) == max(sizes):
            return True
        row = sizes.index(min(sizes))
        if are_same(results[row], self.result_unpadded(items, row, copied)):
            self.padding_trials -= 1
            return True
        self.length_axes = tuple([-1 if axis else 0 for axis in self.length_axes])
        self.padding_trials, self.shapes = 0, {}
        return False

    cdef int stop_batching(self, str problem) except -1:
        self.runs_alone, self.checker = True, None
        if self.axes.takes_any_size:
            self.rows = 0  # or else the rows of `fill` would be mixed in
        self.doubts.warn(
            "alone",
            f"{problem}, so each message now runs alone; if the model has a batch axis, give "
            "batch_axis={name: axis} for its inputs and outputs, and otherwise drop the batch",
        )
        return 0

    cdef int note_needless_failure(self, str reason) except -1:
        if not self.runs_alone:
            self.doubts.warn(
                "failure",
                "a batch failed though each of its items then ran well alone, which is slow if it "
                f"goes on; check pad, max_size and batch_axis ({reason})",
            )
        return 0

    cdef object rows_first(self, object result, int port, Py_ssize_t rows):
        """The output with its rows along axis 0."""
        axis = self.output_axes[port]
        if axis is None or result is None:
            return [result] * rows
        shape = tuple(result.shape) if is_tensor(result) else (len(result),)
        if rows == 1 and shape[:1] == (1,) and not (axis < len(shape) and shape[axis] == 1):
            return result
        if axis < len(shape) and shape[axis] == rows:
            return with_axis_moved(result, axis, 0) if axis else result
        name = self.axes.outputs[port].name
        problem = f"output {name!r} has shape {shape} for a batch of {rows}"
        if rows > 1 and not self.rows:
            raise Unbatchable(problem)
        raise GraphError(
            f"{problem}, so axis {axis} is not its batch axis; name that in batch_axis, or give "
            f"batch_axis={{{name!r}: None}} to run each message alone and get all of this output"
        )

    cdef dict cuts_for(self, list outputs, list items, dict lengths, int64_t* copied):
        """By output, the index that cuts each row to the shape that it would have had alone."""
        cdef dict padded = {port: max(own) for port, own in lengths.items()}
        cdef dict shapes = self.shapes_for(items[0], outputs), cuts = {port: [] for port in shapes}
        cdef Py_ssize_t row
        for port, shape in shapes.items():
            shape.learn(padded, outputs[port].shape[1:], items[0] is items[-1])
        if len(items) == 1:
            return {}
        for row in range(len(items)):
            own = {port: lengths[port][row] for port in lengths}
            for port, shape in shapes.items():
                sizes = shape.of(own, padded, outputs[port].shape[1:])
                if sizes is None:
                    self.result_unpadded(items, row, copied)  # from which every shape learns
                    sizes = shape.latest
                if shape.varies:
                    name = self.axes.outputs[port].name
                    raise Unbatchable(f"trim cannot cut output {name!r}, whose size the data sets")
                cuts[port].append(tuple([slice(size) for size in sizes]))
        return cuts

    cdef dict shapes_for(self, tuple item, list outputs):
        others = []
        for value, axis in zip(item, self.length_axes):
            others.append([size for at, size in enumerate(np.shape(value)) if at != axis])
        kind = tuple(map(tuple, others))
        if kind not in self.shapes:
            from dflow._core.runners.unpadded_shapes import UnpaddedShape

            if len(self.shapes) == MOST_KINDS:
                self.shapes.clear()
            names = [each.length_name for each in self.axes.inputs]
            self.shapes[kind] = {
                port: UnpaddedShape(output.sizes, names)
                for port, output in enumerate(self.axes.outputs)
                if is_tensor(outputs[port]) and (self.trim is True or port in self.trim)
            }
        return self.shapes[kind]


cdef object with_axis_moved(object value, int source, int destination):
    """A value that lacks the axis is left as it is, for the model to say what shape it takes."""
    if not is_tensor(value) or max(source, destination) >= len(value.shape):
        return value
    moved = np.moveaxis(array_of(value), source, destination)
    return in_kind(moved.copy() if destination else moved, value, 0)
