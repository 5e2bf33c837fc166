"""Compiles graphs in a process of their own, whose crash the context survives."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any

from dflow.device.errors import OperationError
from dflow.errors import TransportError
from dflow.models.sessions import Optimize, precompile
from dflow.transport.worker import Worker

_PING, _COMPILE = range(2)


class CompilerProcess:
    """One worker at a time. A dead one is replaced only by `reconnect`."""

    def __init__(self, device: str) -> None:
        self._name = f"compiler of {device}"
        self._closed = False
        self._calling = threading.Lock()
        self._worker = Worker(_server, name=self._name)

    @property
    def pid(self) -> int:
        return self._worker.pid

    def reconnect(self) -> None:
        """Start a new process if the last one has ended."""
        with self._calling:
            with contextlib.suppress(OperationError):
                self._call(_PING)
                return
            dead = self._worker
            if not self._closed:
                self._worker = Worker(_server, name=self._name)
            dead.kill()
        if self._closed:  # perhaps while the new one was starting
            self._worker.kill()

    def compile(
        self, model: bytes, optimize: Optimize, disabled_optimizers: Sequence[str], name: str
    ) -> bytes:
        """The model in a form that loads with no more compiling."""
        with self._calling:
            return bytes(self._call(_COMPILE, model, optimize, tuple(disabled_optimizers), name))

    def close(self) -> None:
        self._closed = True
        self._worker.kill()

    def _call(self, operation: int, *arguments: object) -> Any:
        try:
            self._worker.wait_ready()
            return self._worker.call(operation, None, arguments)
        except TransportError as error:
            raise OperationError(
                f"compilation failed: {error}; a new GraphBuilder starts another process"
            ) from error
        except KeyboardInterrupt:
            self._worker.kill()
            raise


def _server() -> Callable[..., bytes | None]:
    def serve(operation: int, info: None, arguments: tuple[Any, ...]) -> bytes | None:
        return precompile(*arguments) if operation == _COMPILE else None

    return serve
