"""Checks a guess at a model's batch axes, by running rows of its first batches alone."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dflow.errors import GraphClosed, GraphError

_TELLING_BATCHES = 2  # whose rows differ, since equal rows hide any mixing
_MOST_BATCHES = 16  # after so many, those of equal rows are passed over
_ROWS = 4  # of each
_TOLERANCE = 0.02  # of the largest value: kernels round differently for other sizes of batch
_PADDING_TOLERANCE = 1e-3  # little padding has little effect, and more may come


class SingleRuns:
    """`axes` is a ModelAxes. Unless `filled` is 0, every batch is filled up to that size.

    Where the model may take only the size that it was given, a row runs among copies of itself.
    """

    def __init__(
        self, run: Callable[..., Any], axes: Any, state_axes: Sequence[int], *, filled: int
    ) -> None:
        self._run, self._filled, self._compares = run, filled, not axes.has_noise
        self._takes_one = axes.takes_any_size and not filled
        self._inputs = [*(each.batch for each in axes.inputs), *state_axes]
        self._outputs = [*(each.batch for each in axes.outputs), *state_axes]
        self._names = [f"output {each.name!r}" for each in axes.outputs]
        self._names += ["a state"] * len(state_axes)
        self._batches = self._telling = 0

    @property
    def is_satisfied(self) -> bool:
        return self._telling >= _TELLING_BATCHES

    def difference(self, inputs: Sequence[Any], results: Sequence[Any], count: int) -> str | None:
        """How the first `count` rows of a batch differ from what they give alone, if they do."""
        size = max(count, self._filled)
        copies = 1 if self._takes_one else size
        rows = sorted({round(i * (count - 1) / (_ROWS - 1)) for i in range(_ROWS)})
        samples = [_rows_of(inputs, self._inputs, [row] * copies) for row in rows]
        is_telling = any(not all(map(_are_close, samples[0], each)) for each in samples[1:])
        if self._batches >= _MOST_BATCHES and not is_telling:
            return None
        if problem := self._misfit(results, size) or self._blank_misfit(samples[0], copies):
            return problem
        for row, sample in zip(rows, samples, strict=True):
            try:
                alone = self._results(sample)
            except GraphClosed:
                raise
            except GraphError as error:
                return f"a row that ran in a batch fails alone ({error})"
            if problem := self._misfit(alone, copies):
                return problem
            name = self._unequal(results, row, alone)
            if name and self._compares and not self._unequal(self._results(sample), 0, alone):
                return f"{name} differs between a batch and a single run"  # and is not random
        self._batches += 1
        self._telling += is_telling
        return None

    def _results(self, inputs: Sequence[Any]) -> Sequence[Any]:
        result = self._run(*inputs)
        return [result] if len(self._outputs) == 1 else list(result)

    def _misfit(self, results: Sequence[Any], rows: int) -> str | None:
        for name, axis, result in zip(self._names, self._outputs, results, strict=True):
            shape = (len(result),) if isinstance(result, list) else np.shape(result)
            if result is not None and tuple(shape[axis : axis + 1]) != (rows,):
                return f"{name} has shape {shape} for a batch of {rows}"
        return None

    def _blank_misfit(self, sample: Sequence[Any], rows: int) -> str | None:
        """A list of findings may have had one for each row by chance, but has none for zeros."""
        if self._batches or not all(
            isinstance(x, np.ndarray) and not x.dtype.hasobject for x in sample
        ):
            return None
        # A wide integer may be a divisor, and a zero there kills older ONNX Runtimes.
        blanks = [
            x if x.dtype.kind in "iu" and x.itemsize > 1 else np.zeros_like(x) for x in sample
        ]
        try:
            return self._misfit(self._results(blanks), rows)
        except GraphClosed:
            raise
        except GraphError:
            return None

    def _unequal(self, results: Sequence[Any], row: int, alone: Sequence[Any]) -> str | None:
        """The name of the first output in which that row is not the first of `alone`."""
        ours, theirs = _rows_of(results, self._outputs, [row]), _rows_of(alone, self._outputs, [0])
        compared = zip(self._names, map(_are_close, ours, theirs), strict=True)
        return next((name for name, is_close in compared if not is_close), None)


def _rows_of(values: Sequence[Any], axes: Sequence[int], rows: list[int]) -> list[Any]:
    return [_take(value, rows, axis) for value, axis in zip(values, axes, strict=True)]


def _take(value: Any, rows: list[int], axis: int) -> Any:
    if hasattr(value, "__array__"):  # a Tensor's buffer would not tell bfloat16
        return np.take(value.__array__(), rows, axis)
    return None if value is None else [value[row] for row in rows]


def are_same(ours: Any, theirs: Any) -> bool:
    """Whether two results for one item differ only by rounding."""
    return _are_close(ours, theirs, _PADDING_TOLERANCE)


def _are_close(ours: Any, theirs: Any, tolerance: float = _TOLERANCE) -> bool:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        ours, theirs = np.array(list(ours.values())), np.array(list(theirs.values()))
    if isinstance(ours, list | tuple):
        return all(_are_close(a, b, tolerance) for a, b in zip(ours, theirs, strict=False))
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    is_label = ours.dtype.kind in "bOSTU" or (ours.dtype.kind in "iu" and ours.itemsize > 1)
    if is_label or ours.shape != theirs.shape:
        return np.array_equal(ours, theirs)
    rounding = 1 if ours.dtype.kind in "iu" else 0
    ours, theirs = ours.astype(complex), theirs.astype(complex)
    largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    return np.allclose(ours, theirs, 0, max(rounding, tolerance * largest), equal_nan=True)
