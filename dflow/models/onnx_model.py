"""An ONNX model that is called with values in order."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np

from dflow.errors import GraphClosed, GraphError
from dflow.models.ports import Port, as_input, as_inputs, completed
from dflow.models.replicas import twin
from dflow.models.sessions import onnxruntime, open_session
from dflow.models.settings import DEFAULTS, Settings
from dflow.models.source import Source, describe, label, resolve, self_contained
from dflow.models.threads import check_threads


class Model:
    """An ONNX file or its bytes, loaded in ONNX Runtime. Pickles by content.

    `threads` defaults to every CPU. Errors call the model `name`, by default its path.
    """

    def __init__(
        self,
        source: Source,
        *,
        threads: int | None = None,
        name: str | None = None,
        settings: Settings = DEFAULTS,
    ) -> None:
        check_threads(threads)
        self.source = resolve(source)
        self._threads, self._settings = threads, settings
        self.name = name or label(self.source)
        self.inputs, self.outputs, self.dynamically_quantized, self.nbytes = describe(self.source)
        # Replicas pool their workers. Of each one's threads, one is that which calls it.
        pooled = threads and 1 + (threads - 1) * settings.replicas
        self._session = open_session(self.source, threads=pooled, name=self.name, settings=settings)
        self.assignment = self._session.assignment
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

        Lists and scalars are converted to the input's dtype; an array must have it already. An
        optional input may be None, or left out at the end.
        Raises GraphError for a wrong input or a failed run, and GraphClosed if aborted.
        """
        if self._opaque:
            return self._run_opaque(values)
        direct = self._direct
        if len(values) != len(direct):
            values = completed(self.name, self.inputs, values)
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
        feed = {}
        for port, value in zip(self.inputs, as_inputs(self.name, self.inputs, values), strict=True):
            if value is not None:
                bits = np.asarray(value, order="C").view(f"u{value.itemsize}")
                feed[port.name] = wrap(bits, np_dtype_to_tensor_dtype(port.dtype))
        results: list[Any] = []
        for port, value in zip(self.outputs, self._session.run(feed), strict=True):
            if not value.has_value():
                results.append(None)
                continue
            result = np.empty(value.shape(), port.dtype)
            ctypes.memmove(result.ctypes.data, value.data_ptr(), result.nbytes)
            results.append(result)
        return results

    def replica(self) -> "Model | None":
        """A handle that is terminated and closed on its own, unless this one is closed."""
        other = twin(self)
        try:
            other._session = self._session.sibling()
        except GraphClosed:
            return None
        return other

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
        settings = self._settings._replace(replicas=1)
        return _unpickle, (self_contained(self.source), self._threads, self.name, settings)

    def __repr__(self) -> str:
        return f"<{self.name}>"


def _unpickle(
    content: bytes, threads: int | None, name: str, settings: Settings = DEFAULTS
) -> Model:
    return Model(content, threads=threads, name=name, settings=settings)


def _is_opaque(port: Port) -> bool:
    """Whether the port has a type that ONNX Runtime does not exchange as an ndarray."""
    return port.dtype.name.startswith(("bfloat16", "float8"))
