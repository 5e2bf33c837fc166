"""Finds a node of dflow.h in a library, and loads an instance of it."""

import ctypes
import importlib
import os
from typing import TYPE_CHECKING

from dflow._core.engine.outcomes import summary
from dflow._core.native import NativeFunction, NativeInstance, node_problem, set_log
from dflow.errors import GraphError
from dflow.plan.batches import DynamicBatch
from dflow.plan.nodes import NativeBody
from dflow.runtime.instances.base import Instance, Seat

if TYPE_CHECKING:
    from dflow.flow_func._logs import LogLevel, LogType

RUN_LOG = 256  # DFLOW_LOG_RUN


def find_node(library: "str | os.PathLike[str]", symbol: str) -> int:
    """The address of a node. The library stays loaded, since messages may point into it."""
    library = os.fspath(library)
    try:
        handle = ctypes.CDLL(library)
    except (OSError, ValueError) as error:
        if os.sep in library and not os.path.exists(library):
            raise GraphError(f"there is no library {library!r}; check the path") from None
        raise GraphError(
            f"cannot load the library {library!r}: {error}; give the path of a shared library "
            "that was built for this machine, with -shared -fPIC"
        ) from None
    try:
        address = ctypes.addressof(ctypes.c_char.in_dll(handle, symbol))
    except ValueError:
        raise GraphError(
            f"the library {library!r} has no symbol {symbol!r}; define it with DFLOW_NODE"
        ) from None
    problem = node_problem(address)
    if problem is not None:
        raise GraphError(f"{symbol!r} in the library {library!r} {problem}")
    return address


def locate(body: NativeBody) -> int:
    if not body.is_module:
        return find_node(body.library, body.symbol)
    try:
        module = importlib.import_module(body.library)
    except ImportError as error:
        raise GraphError(f"cannot import the module {body.library!r}: {summary(error)}") from error
    return find_node(getattr(module, "__file__", None) or body.library, body.symbol)


def instantiate(
    body: NativeBody, name: str, ports: tuple[int, int], identity: tuple[int, int, int]
) -> NativeInstance:
    return NativeInstance(
        locate(body),
        name=name,
        params=body.params,
        ports=ports,
        identity=identity,
        functions=[(body.symbol, ports[0], range(ports[1]), False)],
    )


class LoadedNative(Instance):
    def __init__(self, seat: Seat, body: NativeBody) -> None:
        node = seat.node
        self._native = instantiate(body, node.name, (len(node.inputs), node.outputs), seat.identity)
        is_batched = isinstance(node.options.batch, DynamicBatch)  # each item keeps its own header
        super().__init__([NativeFunction(self._native, 0, not is_batched)])

    def close(self) -> None:
        self._native.close()


def _log_kind(level: int) -> tuple["LogType", "LogLevel"]:
    from dflow.flow_func._logs import LogLevel, LogType

    return LogType(bool(level & RUN_LOG)), LogLevel(min(level % RUN_LOG, LogLevel.ERROR))


def _is_log_enabled(level: int) -> bool:
    from dflow.flow_func._logs import logger

    return logger.is_log_enable(*_log_kind(level))


def _log(level: int, text: str) -> None:
    from dflow.flow_func._logs import logger

    logger._write(*_log_kind(level), text, ())


set_log(_is_log_enabled, _log)
