"""Runs a `.tflite` file with LiteRT's interpreter."""

import atexit
import ctypes
import inspect
import os
import threading
import warnings
import weakref
from collections import Counter
from typing import Any

import numpy as np

from dflow._suggestions import suggestion
from dflow.errors import FLOW_FUNC_FAILED, GraphClosed, GraphError, OptionError
from dflow.models.litert_file import litert, read_litert
from dflow.models.ports import as_inputs
from dflow.models.replicas import twin
from dflow.models.settings import DEFAULTS, Assignment, Settings, not_in_use
from dflow.models.source import label, self_contained
from dflow.models.threads import available_cpus, check_threads

_BUILT_IN = ("XNNPACK", "CPU")  # the default delegate, and the kernels that need none
_AVAILABLE = (*_BUILT_IN, "and the path of any delegate's library")
_OURS = ("model_path", "model_content", "experimental_delegates", "experimental_op_resolver_type")

_models: "weakref.WeakSet[LiteRTModel]" = weakref.WeakSet()
_exiting_thread = 0  # once set, no other thread may run a model


class LiteRTModel:
    """A LiteRT model with the face of `Model`. Its calls run one at a time, and none is aborted."""

    _interpreter: Any  # None while the next run has to make one
    _allocated: list[Any] | None  # the dtype and the shape of each input, as its tensor now is

    def __init__(
        self,
        source: str | bytes,
        threads: int | None = None,
        name: str | None = None,
        settings: Settings = DEFAULTS,
    ) -> None:
        check_threads(threads)
        self.source, self._threads, self._settings = source, threads, settings
        self.name = name or label(source)
        self._file = read_litert(source)
        self.inputs, self.outputs, self.dynamically_quantized, self.nbytes = self._file.description
        self._is_closed = False
        self.assignment = self._start()

    def run(self, *values: Any) -> list[Any]:
        """Give the outputs for one value per input. Releases the GIL; any thread may call it."""
        with self._lock:
            if self._is_closed:
                raise GraphClosed(f"{self.name} cannot run: it is closed")
            if _exiting_thread and _exiting_thread != threading.get_ident():
                raise GraphClosed(f"{self.name} cannot run: the process is exiting")
            if not self._fit_as_they_are(values):
                values = self._prepare(values)
            interpreter, file = self._interpreter, self._file
            try:
                if file.has_variables:  # or else a run would start from another caller's state
                    interpreter.reset_all_variables()
                for index, value in zip(file.input_tensors, values, strict=True):
                    interpreter.set_tensor(index, value)
                interpreter.invoke()
                return [_read(interpreter, index) for index in file.output_tensors]
            except (ValueError, RuntimeError) as error:
                raise self._failure(error, values) from error

    def _fit_as_they_are(self, values: tuple[Any, ...]) -> bool:
        """Whether they are arrays just like those for which the tensors are allocated."""
        return self._allocated == [
            (value.dtype, value.shape) if type(value) is np.ndarray else None for value in values
        ]

    def _prepare(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        arrays = tuple(as_inputs(self.name, self.inputs, values))
        self._allocated = None
        if self._interpreter is None:
            self._interpreter = self._open(self._delegates())
        try:
            for index, array in zip(self._file.input_tensors, arrays, strict=True):
                self._interpreter.resize_tensor_input(index, array.shape)  # free if it is the same
            self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            self._interpreter = None  # it may have lost its delegates
            raise self._failure(error, arrays) from error
        if not any(array.dtype.hasobject for array in arrays):  # strings are checked every time
            self._allocated = [(array.dtype, array.shape) for array in arrays]
        return arrays

    def _failure(self, error: Exception, arrays: tuple[Any, ...]) -> GraphError:
        shapes = {port.name: array.shape for port, array in zip(self.inputs, arrays, strict=True)}
        message = f"{self.name} failed: {str(error).strip()} (input shapes: {shapes})"
        return GraphError(message, FLOW_FUNC_FAILED)

    # Loading

    def _start(self) -> Assignment | None:
        """Make this instance's interpreter. Says what the first provider takes, if one is named."""
        self._lock = threading.RLock()
        self._allocated = None
        self._interpreter = self._open(delegates := self._delegates())
        _models.add(self)
        first = next(iter(self._settings.providers), None)
        nodes = None
        if first is not None and first not in _BUILT_IN:  # before any other delegate has had a turn
            alone = self._open(delegates[:1]) if delegates[1:] else self._interpreter
            nodes = alone._get_ops_details()
        try:
            self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            is_fixed = all(
                port.shape is not None and None not in port.shape for port in self.inputs
            )
            if is_fixed or "unresolved custom op" in str(error) or "Flex" in str(error):
                raise self._unloadable(error) from error
            self._interpreter = None  # the file has 1 for each dynamic size, which may be too small
        if first is None:
            return None
        if nodes is None and self._interpreter is not None:
            nodes = self._interpreter._get_ops_details()
        return Assignment(first, None) if nodes is None else self._assignment(first, nodes)

    def _delegates(self) -> list[Any]:
        """Those that go before LiteRT's own. Each serves one interpreter."""
        delegates = []
        for position, (name, options) in enumerate(self._settings.providers.items()):
            if name in _BUILT_IN:
                break
            try:
                delegates.append(_load_delegate(name, options))
            except (OSError, AttributeError, ValueError) as error:
                why = f"cannot be loaded as a LiteRT delegate ({' '.join(str(error).split())})"
                if position == 0:
                    raise not_in_use(self.name, name, why, _AVAILABLE) from None
                warnings.warn(f"{self.name} goes without {name!r}, which {why}", stacklevel=2)
        return delegates

    def _open(self, delegates: list[Any]) -> Any:
        module, providers = litert(), self._settings.providers
        options = {"num_threads": self._threads or available_cpus()}
        known = [
            key for key in inspect.signature(module.Interpreter).parameters if key not in _OURS
        ]
        for key, value in self._settings.session_options.items():
            if key not in known:
                advice = suggestion(key, known)
                raise OptionError(f"{self.name}: session_options has no {key!r}; {advice}")
            options[key] = value
        for name in _BUILT_IN:
            if providers.get(name):
                raise OptionError(f"{self.name}: LiteRT's {name!r} takes no options")
        resolvers = module.OpResolverType
        is_plain = next((name for name in providers if name in _BUILT_IN), None) == "CPU"
        try:
            return module.Interpreter(
                model_content=self._file.content,  # a mapped file could be rewritten under it
                experimental_delegates=delegates,
                experimental_op_resolver_type=(
                    resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES if is_plain else resolvers.AUTO
                ),
                **options,
            )
        except (ValueError, RuntimeError, TypeError) as error:
            raise self._unloadable(error) from error

    def _unloadable(self, error: Exception) -> GraphError:
        return GraphError(f"LiteRT cannot load {self.name}: {str(error).strip()}")

    def _assignment(self, first: str, nodes: list[dict[str, Any]]) -> Assignment:
        operators = [node for node in nodes if node["op_name"] != "DELEGATE"]
        taken = set(range(len(operators))) if first == "CPU" else _delegated(nodes)
        fallen = Counter(node["op_name"] for node in operators if node["index"] not in taken)
        if fallen and not taken:
            why = f"takes none of its {len(operators)} operator(s)"
            raise not_in_use(self.name, first, why, _AVAILABLE)
        return Assignment(first, len(operators), tuple(fallen.most_common()))

    def replica(self) -> "LiteRTModel | None":
        """Another interpreter over the same copy of the file, unless this one is closed."""
        other = twin(self)
        if other._is_closed:
            return None
        other._start()
        return other

    def terminate(self) -> None:
        """Does nothing: a run in flight goes on to its end."""

    def close(self) -> None:
        """Free the model once the run in flight has returned. Safe to repeat."""
        self._is_closed = True
        if self._lock.acquire(blocking=False):  # or else it is freed with this object
            self._interpreter, self._file = None, self._file._replace(content=b"")
            self._lock.release()

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self._settings._replace(replicas=1)
        return LiteRTModel, (self_contained(self.source), self._threads, self.name, settings)

    def __repr__(self) -> str:
        return f"<{self.name}>"


def _read(interpreter: Any, index: int) -> Any:
    """A copy of an output, as an array even if it is a scalar or empty."""
    try:
        return np.asarray(interpreter.get_tensor(index))
    except ValueError:
        own = next(each for each in interpreter.get_output_details() if each["index"] == index)
        if all(own["shape"]):
            raise
        return np.empty(own["shape"], object if own["dtype"] is np.bytes_ else own["dtype"])


def _load_delegate(library: str, options: dict[str, str]) -> Any:
    # LiteRT's own object, left half made by either of these faults, fails again as it is freed.
    ctypes.CDLL(library).tflite_plugin_destroy_delegate  # noqa: B018
    return litert().load_delegate(library, options)


def _delegated(nodes: list[dict[str, Any]]) -> set[int]:
    """The operators that lie between a delegate's inputs and its outputs.

    The interpreter lists a node for each piece that a delegate takes, beside all the original ones.
    """
    pieces = [node for node in nodes if node["op_name"] == "DELEGATE"]
    producers = {out: node for node in nodes[: len(nodes) - len(pieces)] for out in node["outputs"]}
    taken = set()
    for piece in pieces:
        seen, waiting = set(piece["inputs"]), list(piece["outputs"])
        while waiting:
            tensor = waiting.pop()
            if tensor not in seen and (node := producers.get(tensor)) is not None:
                seen.add(tensor)
                taken.add(node["index"])
                waiting.extend(node["inputs"])
    return taken


@atexit.register
def _leave_litert() -> None:
    """A thread that returns from LiteRT into a finalizing interpreter may abort the process."""
    global _exiting_thread
    _exiting_thread = threading.get_ident()
    for model in list(_models):
        with model._lock:  # waits for the run in flight
            pass


def _forget_other_threads() -> None:
    for model in _models:  # its workers are not here, so it can be neither run nor freed
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(model._interpreter))
        model._lock, model._interpreter, model._allocated = threading.RLock(), None, None


os.register_at_fork(after_in_child=_forget_other_threads)
