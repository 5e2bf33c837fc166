"""ONNX Runtime sessions that rest when idle, can be aborted, and let the process exit."""

import atexit
import ctypes
import functools
import os
import threading
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any, Literal, TypeAlias

import numpy as np

from dflow._extras import require
from dflow.errors import FLOW_FUNC_FAILED, GraphClosed, GraphError
from dflow.models.onnx_providers import (
    assignment_of,
    available_providers,
    choose_providers,
    set_options,
)
from dflow.models.settings import DEFAULTS, Assignment, Settings
from dflow.models.source import Source, label, resolve
from dflow.models.threads import available_cpus, check_threads

Optimize: TypeAlias = bool | Literal["basic", "extended"]

_LEVELS = {
    False: "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    True: "ORT_ENABLE_ALL",
}
_FATAL_ONLY = 4  # failures reach the caller as exceptions, so the log need not repeat them

_lock = threading.RLock()
_sessions: "weakref.WeakSet[Session]" = weakref.WeakSet()
_inside: list[None] = []  # one entry for each thread that is in ONNX Runtime
_exiting_thread = 0  # once set, no other thread may enter


def onnxruntime(extra: str = "onnx") -> ModuleType:
    """Import ONNX Runtime with its telemetry off, unless the user chose otherwise."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    return require("onnxruntime", extra, "Running a model")


def session_options(threads: int | None = None, *, optimize: Optimize = True) -> Any:
    """The `onnxruntime.SessionOptions` of dflow's sessions. `threads` defaults to every CPU."""
    check_threads(threads)
    runtime = onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads or available_cpus()
    options.inter_op_num_threads = 1
    options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, _LEVELS[optimize])
    options.log_severity_level = _FATAL_ONLY
    # Workers spin between the operators of a run, where it pays, and stop when the run ends.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


class Session:
    """An open model that takes its inputs by name, unchecked. Safe to use from many threads."""

    def __init__(self, session: Any, name: str, load: Callable[[], Any]) -> None:
        self.name = name
        self.input_names = [value.name for value in session.get_inputs()]
        self.output_names = [value.name for value in session.get_outputs()]
        self.assignment: Assignment | None = None  # if it was given providers
        self._echoes = frozenset(self.input_names).intersection(self.output_names)
        self._session = session
        self._load: Any = load
        self._takes_ort_values = False
        self._native: Callable[..., list[Any]] | None = self._entry()
        self._options = _run_options()
        self.is_unwanted: Callable[[], bool] = bool  # asked once `terminate` would reach a run
        with _lock:
            _sessions.add(self)

    def run(
        self, feed: Mapping[str, Any], outputs: Sequence[str] | None = None, ticket: Any = None
    ) -> list[Any]:
        """Run on arrays, without the GIL. Raises GraphClosed if aborted, else GraphError."""
        options = ticket or self._options  # before the checks, so that no close() can miss it
        try:
            _inside.append(None)  # within `try`, since Ctrl-C may arrive as it returns
            native = self._native
            if native is None or (_exiting_thread and _exiting_thread != threading.get_ident()):
                raise self._closed()
            if self.is_unwanted():
                raise GraphClosed(f"the run of {self.name} was terminated")
            results = native(outputs or self.output_names, feed, options)
            if self._echoes:
                return self._copy_echoes(feed, outputs or self.output_names, results)
            return results
        except GraphClosed:
            raise
        except Exception as error:
            if options.terminate:
                raise GraphClosed(f"the run of {self.name} was terminated") from None
            raise GraphError(f"{self.name} failed: {error}", FLOW_FUNC_FAILED) from error
        finally:
            _inside.pop()

    def _copy_echoes(
        self, feed: Mapping[str, Any], outputs: Sequence[str], results: list[Any]
    ) -> list[Any]:
        """Before 1.26, an output that is also an input points at memory that it does not hold.

        That may be a temporary, and freed already, so it is the input that is copied.
        """
        return [
            np.array(feed[name], result.dtype, order="C")
            if name in self._echoes and isinstance(result, np.ndarray)
            else result
            for name, result in zip(outputs, results, strict=True)
        ]

    def output_types(self) -> list[tuple[str, list[int | str | None]]]:
        """Each output's inferred type, as in "tensor(float)", and shape; [] if that is unknown."""
        return [(value.type, value.shape) for value in self._session.get_outputs()]

    def ticket(self) -> object:
        """Makes a later `run` count as in flight from now, as far as `terminate` goes."""
        return self._options

    def sibling(self) -> "Session":
        """Another handle on the same loaded model, which is terminated and closed on its own."""
        with _lock:
            if self._native is None:
                raise self._closed()
            other = Session(self._session, self.name, self._load)
        if self._takes_ort_values:
            other.exchange_ort_values()
        return other

    def exchange_ort_values(self) -> None:
        """Take and give `OrtValue`s from now on, for types that NumPy does not have."""
        self._takes_ort_values = True
        self._native = self._entry()

    def terminate(self) -> None:
        """Abort the runs in flight at their next operator. Later runs are not affected."""
        fresh = _run_options()
        with _lock:
            options, self._options = self._options, fresh
        options.terminate = True

    def close(self) -> None:
        """Abort the runs in flight, and free the model once they have returned."""
        with _lock:
            self._native = self._session = self._load = None
        self.terminate()

    def _entry(self) -> Any:
        if self._takes_ort_values:
            return self._session.run_with_ort_values
        # The Python wrapper repeats checks of the native call, at a third of a small run's cost.
        return getattr(self._session, "_sess", self._session).run

    def _reload_and_run(self, *arguments: Any) -> list[Any]:
        """The first run in a child that was forked while other threads held the model's locks."""
        with _lock:
            if self._native == self._reload_and_run:
                self._session = self._load()
                self._native = self._entry()
            native = self._native
        if native is None:
            raise self._closed()
        return native(*arguments)

    def _closed(self) -> GraphClosed:
        reason = "it is closed" if self._native is None else "the process is exiting"
        return GraphClosed(f"{self.name} cannot run: {reason}")


def open_session(
    source: Source,
    *,
    threads: int | None = None,
    optimize: Optimize = True,
    options: Any = None,
    disabled_optimizers: Sequence[str] = (),
    name: str | None = None,
    settings: Settings = DEFAULTS,
) -> Session:
    """Load a model. `options`, from `session_options`, replaces the two before it.

    Raises GraphError if ONNX Runtime refuses the model, or does not use the first provider.
    """
    source = resolve(source)
    name = name or label(source)
    runtime = onnxruntime()
    options = options or session_options(threads, optimize=optimize)
    try:
        _inside.append(None)
        if _exiting_thread not in (0, threading.get_ident()):
            raise GraphClosed(f"{name} cannot be loaded: the process is exiting")
        set_options(options, settings.session_options, name)
        load = functools.partial(
            runtime.InferenceSession,
            source,
            options,
            providers=choose_providers(runtime, options, settings, name),
            disabled_optimizers=set(disabled_optimizers),
            enable_fallback=False,
        )
        try:
            session = load()
        except Exception as error:
            mend = "export it with operators and an opset that this version supports"
            if settings.providers:
                available = ", ".join(available_providers(runtime))
                mend = f"check its providers and their options (available: {available}), or {mend}"
            raise GraphError(
                f"ONNX Runtime {runtime.__version__} cannot load {name}: {str(error).strip()}; "
                + mend
            ) from error
        opened = Session(session, name, load)
        if first := next(iter(settings.providers), None):
            opened.assignment = assignment_of(runtime, session, first, name)
        return opened
    finally:
        _inside.pop()


def precompile(
    model: bytes, optimize: Optimize, disabled_optimizers: Sequence[str], name: str
) -> bytes:
    """The model optimized for this machine, in ONNX Runtime's own format. Linux only.

    Open the result with `optimize=False`. Saved as ONNX it would be transformed a second time.
    """
    from dflow.transport.shared._memory import committed_file

    with open(committed_file("dflow-graph", 0), "rb") as file:  # a crash leaves no file behind
        options = session_options(1, optimize=optimize)
        options.optimized_model_filepath = f"/proc/self/fd/{file.fileno()}"
        options.add_session_config_entry("session.save_model_format", "ORT")
        open_session(model, options=options, disabled_optimizers=disabled_optimizers, name=name)
        return file.read()


def _run_options() -> Any:
    options = onnxruntime().RunOptions()
    options.log_severity_level = _FATAL_ONLY
    return options


@atexit.register
def _leave_onnxruntime() -> None:
    """A thread that returns from ONNX Runtime into a finalizing interpreter aborts the process."""
    global _exiting_thread
    _exiting_thread = threading.get_ident()
    with _lock:
        sessions = list(_sessions)
    for session in sessions:
        session.terminate()
    while _inside:
        time.sleep(0.001)


def _forget_other_threads() -> None:
    global _lock
    _lock = threading.RLock()
    was_running = bool(_inside)
    _inside.clear()
    for session in _sessions:  # freeing one would join workers that are not here, and crash
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session._session))
        if was_running and session._native is not None:
            session._native = session._reload_and_run


os.register_at_fork(after_in_child=_forget_other_threads)
