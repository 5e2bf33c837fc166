"""An ONNX model that is called with values in order."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from dflow.errors import GraphError
from dflow.models.ports import Port, as_input, as_inputs, check_count
from dflow.models.sessions import onnxruntime, open_session
from dflow.models.source import Source, describe, label, resolve, self_contained


class Model:
    """An ONNX file or its bytes, loaded on the CPU. Pickles by content.

    `threads` defaults to every CPU. Errors call the model `name`, by default its path.
    """

    def __init__(
        self, source: Source, *, threads: int | None = None, name: str | None = None
    ) -> None:
        self._source = resolve(source)
        self._threads = threads
        self.name = name or label(self._source)
        self.inputs, self.outputs, self.dynamically_quantized, self.nbytes = describe(self._source)
        self._session = open_session(self._source, threads=threads, name=self.name)
        # An ndarray whose dtype is the very object here goes to ONNX Runtime as it is.
        self._direct = [(p.name, None if p.dtype == object else p.dtype, p) for p in self.inputs]
        self._opaque = any(map(_is_opaque, self.inputs + self.outputs))
        if self._opaque:
            if any(port.dtype == object for port in self.inputs + self.outputs):
                raise GraphError(
                    f"{self.name} mixes strings or sequences with bfloat16 or float8 at its ports, "
                    "which ONNX Runtime cannot exchange; export it with float32 ports"
                )
            self._session.exchange_ort_values()

    def run(self, *values: Any) -> list[Any]:
        """Give the outputs for one value per input. Releases the GIL; any thread may call it.

        Lists and scalars are converted to the input's dtype; an array must have it already.
        Raises GraphError for a wrong input or a failed run, and GraphClosed if aborted.
        """
        if self._opaque:
            return self._run_opaque(values)
        direct = self._direct
        if len(values) != len(direct):
            check_count(self.name, self.inputs, len(values))
        feed = {}
        for index, value in enumerate(values):
            name, dtype, port = direct[index]
            if type(value) is not np.ndarray or value.dtype is not dtype:
                value = as_input(self.name, port, value)
            feed[name] = value
        try:
            return self._session.run(feed)
        except GraphError as error:
            failure = error
        as_inputs(self.name, self.inputs, values)  # explains a wrong shape
        shapes = {name: getattr(value, "shape", None) for name, value in feed.items()}
        raise GraphError(f"{failure} (input shapes: {shapes})", failure.error_code)

    def _run_opaque(self, values: tuple[Any, ...]) -> list[Any]:
        from onnx.helper import np_dtype_to_tensor_dtype

        wrap = onnxruntime().OrtValue.ortvalue_from_numpy_with_onnx_type
        arrays = [np.asarray(a, order="C") for a in as_inputs(self.name, self.inputs, values)]
        feed = {
            port.name: wrap(array.view(f"u{array.itemsize}"), np_dtype_to_tensor_dtype(port.dtype))
            for port, array in zip(self.inputs, arrays, strict=True)
        }
        results = []
        for port, value in zip(self.outputs, self._session.run(feed), strict=True):
            result = np.empty(value.shape(), port.dtype)
            ctypes.memmove(result.ctypes.data, value.data_ptr(), result.nbytes)
            results.append(result)
        return results

    def terminate(self) -> None:
        """Abort the runs in flight, which raise GraphClosed. Later runs are not affected."""
        self._session.terminate()

    def skip_when(self, is_unwanted: Callable[[], bool]) -> None:
        """Have each run ask first, so that none slips in just after a `terminate` meant for it."""
        self._session.is_unwanted = is_unwanted

    def close(self) -> None:
        """Abort the runs in flight and free the model. Safe to repeat."""
        self._session.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self_contained(self._source), self._threads, self.name)

    def __repr__(self) -> str:
        return f"<{self.name}>"


def _unpickle(content: bytes, threads: int | None, name: str) -> Model:
    return Model(content, threads=threads, name=name)


def _is_opaque(port: Port) -> bool:
    """Whether the port has a type that ONNX Runtime does not exchange as an ndarray."""
    return port.dtype.name.startswith(("bfloat16", "float8"))
