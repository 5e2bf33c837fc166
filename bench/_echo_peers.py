"""Other ways to have a second process echo a payload. Each yields a side for `compare`."""

import contextlib
import ctypes
import multiprocessing
import os
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from bench.harness import Side, optional, timed

FRAME_SHAPE = (1080, 1920, 3)
FRAME_BYTES = 1080 * 1920 * 3


@contextlib.contextmanager
def child(target: Callable[..., None], *args: object) -> Iterator[Connection]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=target, args=(theirs, *args), daemon=True)
    process.start()
    theirs.close()
    try:
        yield ours
    finally:
        ours.close()
        process.join(5)
        process.kill()


def _echo_bytes(connection: Connection) -> None:
    with contextlib.suppress(EOFError):
        while True:
            connection.send_bytes(connection.recv_bytes())


@contextlib.contextmanager
def multiprocessing_pipe(size: int, repeat: int) -> Iterator[Side]:
    """Raw bytes, with no pickling."""
    payload = os.urandom(size)
    with child(_echo_bytes) as connection:

        def round_trip() -> None:
            connection.send_bytes(payload)
            connection.recv_bytes()

        yield timed(round_trip, repeat=repeat)


def _iceoryx_ports(size: int, sends: str, receives: str) -> tuple[Any, Any, Any]:
    iox = optional("iceoryx2")
    iox.set_log_level(iox.LogLevel.Error)
    node = iox.NodeBuilder.new().create(iox.ServiceType.Ipc)
    payload = ctypes.c_uint8 * size

    def service(name: str) -> Any:
        builder = node.service_builder(iox.ServiceName.new(name))
        return builder.publish_subscribe(payload).open_or_create()

    publisher = service(sends).publisher_builder().create()
    return node, publisher, service(receives).subscriber_builder().create()


def _iceoryx_send(publisher: Any, address: int, size: int) -> None:
    sample = publisher.loan_uninit()
    ctypes.memmove(sample.payload_ptr, address, size)
    sample.assume_init().send()


def _iceoryx_answer(control: Connection, size: int, ping: str, pong: str, echoes: bool) -> None:
    _node, publisher, subscriber = _iceoryx_ports(size, pong, ping)
    own = np.full(size, 2, np.uint8)
    address = own.ctypes.data
    with contextlib.suppress(EOFError):
        while True:
            count = control.recv()  # it polls only in its own turn, and leaves dflow's alone
            control.send(None)
            for _ in range(count):
                while (sample := subscriber.receive()) is None:
                    pass
                _iceoryx_send(publisher, sample.payload_ptr if echoes else address, size)
                sample.delete()


@contextlib.contextmanager
def iceoryx2_polling(size: int, repeat: int, *, echoes: bool = True) -> Iterator[Side]:
    """Both sides poll. Each copies into a loaned sample: what came, or a payload of its own."""
    ping, pong = (f"dflow-bench/{os.getpid()}/{size}/{way}" for way in ("ping", "pong"))
    _node, publisher, subscriber = _iceoryx_ports(size, ping, pong)
    payload = np.ones(size, np.uint8)
    address = payload.ctypes.data

    def round_trip() -> None:
        _iceoryx_send(publisher, address, size)
        while (sample := subscriber.receive()) is None:
            pass
        sample.delete()

    with child(_iceoryx_answer, size, ping, pong, echoes) as control:

        def side() -> float:
            control.send(repeat)
            control.recv()
            return timed(round_trip, repeat=repeat)()

        yield side
