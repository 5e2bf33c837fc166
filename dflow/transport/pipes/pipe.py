"""A two-way connection for messages, each received as a descriptor and then its data."""

import contextlib
import os
import socket
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

from dflow._core.system import Deadline, Origin
from dflow.errors import DfException, LayoutError, TransportError
from dflow.transport.pipes import _buffers, _frame, devices
from dflow.transport.pipes._directions import RingDirection, SocketDirection
from dflow.transport.pipes._frame import MAX_MESSAGE_BYTES, SMALL_BYTES, blank_bytes
from dflow.transport.pipes._operations import (
    TICK_SECONDS,
    AttendedFuture,
    Declined,
    Operation,
    OperationQueue,
)
from dflow.transport.pipes.records import Allocation, Descriptor, Message

_used_pipes: "weakref.WeakSet[Pipe]" = weakref.WeakSet()
_used_pipes_lock = threading.RLock()


class _Truncated(LayoutError, TransportError):
    """The peer went away in the middle of a frame."""


class _PeerClosed(TransportError):
    """The peer went away between frames. What it wrote before can still be read."""


class Pipe:
    """One end of a connection, from `pair`, `connect` or `Listener.accept`.

    Any thread may call. No call blocks: each gives a future, and those of one direction complete
    in order. Leave a buffer alone until its call's future is done. Timeouts are in seconds.
    """

    def __init__(self, fd: int, *, max_message_bytes: int = MAX_MESSAGE_BYTES) -> None:
        """Take over `fd`, the `fileno()` of an unused end that this process inherited."""
        self._max_bytes = checked_limit(max_message_bytes)
        self._connection = socket.socket(fileno=fd)
        self._connection.setblocking(False)
        self._connection.set_inheritable(False)
        direction = RingDirection if self._connection.family == socket.AF_UNIX else SocketDirection
        self._out, self._in = direction(self._connection, True), direction(self._connection, False)
        self._writes = OperationQueue(
            "dflow-pipe-write", self._write_failed, lambda: self._ended(self._out)
        )
        self._reads = OperationQueue("dflow-pipe-read", self._fail, lambda: self._ended(self._in))
        self._lock = threading.RLock()
        self._open_directions = 2
        self._user: Origin | None = None  # the process that first called
        self._error: BaseException | None = None
        self._prefix = bytearray(_frame.PREFIX_BYTES)
        self._prefix_filled = 0
        self._unclaimed: Descriptor | None = None  # received, and given to no caller
        self._pending: Descriptor | None = None  # given to a caller, who owes a `read`

    def write(self, message: Message, *, timeout: float | None = None) -> Future[None]:
        """Send `message`. Done means that its buffers may be reused, not that it was read.

        A message that is wrong or over a limit raises here, and the pipe stays usable.
        """
        self._claim()
        pieces = _frame.encode(message, self._max_bytes)
        if timeout is not None:
            Deadline(timeout)  # a wrong one must raise before anything is sent
        if len(pieces) == 1 and self._writes.run_if_idle(self._out.write_whole, pieces[0]):
            written: Future[None] = Future()
            written.set_result(None)
            return written
        operation = Operation("write", lambda operation: self._write(operation, pieces), timeout)
        return self._writes.submit(operation)

    def read_descriptor(self, *, timeout: float | None = None) -> Future[Descriptor]:
        """Learn what the next message holds. Nothing after it arrives until `read` is called."""
        return self._begin_next("read_descriptor", self._read_descriptor, timeout)

    def read(self, allocation: Allocation, *, timeout: float | None = None) -> Future[Message]:
        """Fill `allocation` with the message last described, and give it as a Message.

        An allocation that does not fit raises here, and the descriptor stays pending.
        """
        self._claim()
        with self._lock:
            descriptor = self._pending
            if descriptor is None and self._error is not None:
                failed: Future[Message] = Future()
                failed.set_exception(self._error)
                return failed
            if descriptor is None:
                raise TransportError("no descriptor is pending; wait for read_descriptor() first")
            fill = self._filler(descriptor, allocation)
            operation = Operation("read", fill, timeout)
            operation.begin()  # a message cannot be skipped
            self._pending = None
        size = sum(item.length for item in descriptor.payloads)
        size += sum(item.length for item in descriptor.tensors)
        return self._reads.submit(operation, resume=True, instant=lambda: _is_quick(self._in, size))

    def receive(self, *, timeout: float | None = None) -> Future[Message]:
        """Both steps in one. Payloads arrive as bytearrays, and tensors as ndarrays or, if they
        name a target device, as its buffers."""
        return self._begin_next("receive", self._receive, timeout)

    def fileno(self) -> int:
        """The descriptor to pass to a child process, which opens it with `Pipe(fd)`."""
        if self._user is not None or self._error is not None:
            raise TransportError("only an open pipe that was never used can go to another process")
        return self._connection.fileno()

    def close(self) -> None:
        """Fail what is pending, and release everything. Safe to repeat, from any thread."""
        if self._user is None or not self._user.is_forked:
            self._fail(TransportError("the pipe is closed"))
            self._writes.join()
            self._reads.join()

    def __enter__(self) -> "Pipe":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        from multiprocessing.reduction import DupFd

        return _inherit, (DupFd(self.fileno()), self._max_bytes)

    def _claim(self) -> None:
        if self._user is None:
            self._user = Origin()
            with _used_pipes_lock:
                _used_pipes.add(self)
        elif self._user.is_forked:
            raise TransportError(
                "this pipe was in use before the fork; give the child an unused end of pair()"
            )

    def _write(self, operation: Operation, pieces: list[memoryview]) -> None:
        try:
            while not (self._out.ready() or self._out.writable()):
                self._writes.wait(operation, *self._out.awaited())
            operation.begin()
            for piece in pieces:
                self._transfer(self._writes, self._out, operation, piece)
        except EOFError:
            raise _PeerClosed("the peer closed the pipe or died") from None
        finally:
            pieces.clear()

    def _begin_next(
        self, what: str, work: Callable[[Operation], Any], timeout: float | None
    ) -> Future[Any]:
        self._claim()
        future = AttendedFuture(self._reads, self._small_frame_comes)
        operation = Operation(what, work, timeout, future)
        return self._reads.submit(operation, instant=self._small_frame_is_here)

    def _small_frame_comes(self) -> bool:
        self._in.linger(_frame.PREFIX_BYTES, TICK_SECONDS)
        return self._small_frame_is_here()

    def _small_frame_is_here(self) -> bool:
        return self._small_frame_size() > 0

    def _small_frame_size(self) -> int:
        """That of the next frame, if it is small and has all arrived; or else 0."""
        if self._unclaimed is not None or self._prefix_filled:
            return 0
        size = _frame.claimed_size(self._in.peek(_frame.PREFIX_BYTES))
        return size if size and _is_quick(self._in, size) else 0

    def _read_descriptor(self, operation: Operation) -> Descriptor:
        descriptor = self._next_descriptor(operation)
        self._reads.pause()
        with self._lock:
            self._pending = descriptor
        return descriptor

    def _receive(self, operation: Operation) -> Message:
        size = self._small_frame_size()
        message = _frame.decode(self._in.peek(size), self._max_bytes) if size else None
        if message is not None:
            operation.begin()
            self._in.skip(size)
            return message
        descriptor = self._next_descriptor(operation)
        try:
            fill = self._filler(descriptor, _allocate(descriptor))
        except Exception as error:
            self._unclaimed = descriptor
            raise Declined(error) from None
        return fill(operation)

    def _next_descriptor(self, operation: Operation) -> Descriptor:
        if self._unclaimed is not None:
            operation.begin()
            descriptor, self._unclaimed = self._unclaimed, None
            return descriptor
        prefix_view = memoryview(self._prefix)
        try:
            while not self._prefix_filled:
                self._prefix_filled = self._in.move(prefix_view)
                if not self._prefix_filled:
                    self._reads.wait(operation, *self._in.awaited())
        except EOFError:
            raise _PeerClosed("the peer closed the pipe or died") from None
        operation.begin()  # if it was cancelled meanwhile, those first bytes are the next call's
        self._fill(operation, prefix_view[self._prefix_filled :], "prefix")
        self._prefix_filled = 0
        prefix = _frame.decode_prefix(self._prefix, self._max_bytes)
        data = blank_bytes(prefix.descriptor_size)
        self._fill(operation, memoryview(data), "descriptor")
        return _frame.decode_descriptor(prefix, data)

    def _filler(
        self, descriptor: Descriptor, allocation: Allocation
    ) -> Callable[[Operation], Message]:
        """Check `allocation`, and give the work that reads into it."""
        if not isinstance(allocation, Allocation):
            raise TypeError(f"read takes an Allocation, not {type(allocation).__name__}")
        allocation = Allocation(*allocation._bare())
        views = _views(descriptor, allocation)
        payloads = zip(allocation.payloads, descriptor.payloads, strict=True)
        tensors = zip(allocation.tensors, descriptor.tensors, strict=True)
        message = Message(
            descriptor.metadata,
            [Message.Payload(data, item.metadata) for data, item in payloads],
            [Message.Tensor(buffer, item.target_device, item.metadata) for buffer, item in tensors],
        )

        def fill(operation: Operation) -> Message:
            try:
                for field in views:
                    self._fill(operation, views[field], field)
            finally:
                views.clear()
            return message

        return fill

    def _fill(self, operation: Operation, view: memoryview, field: str) -> None:
        try:
            self._transfer(self._reads, self._in, operation, view)
        except EOFError:
            raise _Truncated(field, "the peer closed the pipe or died mid-message") from None

    @staticmethod
    def _transfer(
        queue: OperationQueue, direction: SocketDirection, operation: Operation, view: memoryview
    ) -> None:
        while view:
            queue.check()
            count = direction.move(view)
            if count:
                view = view[count:]
            else:
                queue.wait(operation, *direction.awaited())

    def _write_failed(self, error: BaseException) -> None:
        self._writes.fail(error) if isinstance(error, _PeerClosed) else self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if not isinstance(error, DfException | TimeoutError):
            cause, error = error, TransportError(f"the pipe failed: {error!r}")
            error.__cause__ = cause
        with self._lock:
            error = self._error = self._error or error
            self._pending = None
        self._writes.fail(error)
        self._reads.fail(error)

    def _ended(self, direction: SocketDirection) -> None:
        direction.close()
        with self._lock:
            self._open_directions -= 1
            if self._open_directions:
                return
        if self._user is not None:  # an unused end may have been handed on
            with contextlib.suppress(OSError):
                self._connection.shutdown(socket.SHUT_RDWR)
        self._connection.close()


def checked_limit(max_message_bytes: int) -> int:
    if not isinstance(max_message_bytes, int) or not 0 < max_message_bytes < 1 << 63:
        raise ValueError(f"max_message_bytes must be a positive int, not {max_message_bytes!r}")
    return max_message_bytes


def _is_quick(direction: SocketDirection, size: int) -> bool:
    """Whether a call may skip the hand-off to a thread."""
    return size <= SMALL_BYTES and size <= direction.ready()


def _allocate(descriptor: Descriptor) -> Allocation:
    return Allocation(
        [blank_bytes(payload.length) for payload in descriptor.payloads],
        [
            np.empty(tensor.shape, tensor.dtype)
            if tensor.target_device is None or tensor.target_device == devices.CPU
            else devices.find(tensor.target_device).allocate(tensor.shape, tensor.dtype)
            for tensor in descriptor.tensors
        ],
    )


def _views(descriptor: Descriptor, allocation: Allocation) -> dict[str, memoryview]:
    for kind in "payloads", "tensors":
        given, wanted = len(getattr(allocation, kind)), len(getattr(descriptor, kind))
        if given != wanted:
            raise ValueError(f"the allocation has {given} {kind}, and the descriptor has {wanted}")
    views = {}
    for index, payload in enumerate(descriptor.payloads):
        field = f"payloads[{index}]"
        views[field] = _buffers.to_fill(allocation.payloads[index], payload.length, field)
    for index, tensor in enumerate(descriptor.tensors):
        field = f"tensors[{index}]"
        device, memory = devices.locate(allocation.tensors[index])
        if tensor.target_device not in (None, device):
            raise ValueError(f"{field} is on {device}, and the sender named {tensor.target_device}")
        views[field] = _buffers.to_fill(memory, tensor.length, field)
    return views


def _inherit(duplicate: Any, max_message_bytes: int) -> Pipe:
    return Pipe(duplicate.detach(), max_message_bytes=max_message_bytes)


def _abandon_used_pipes() -> None:
    """In a forked child: its copies of the sockets would hide the parent's death from the peer."""
    global _used_pipes_lock
    _used_pipes_lock = threading.RLock()
    for pipe in list(_used_pipes):
        pipe._connection.close()
        pipe._in.abandon()
        pipe._out.abandon()
    _used_pipes.clear()


os.register_at_fork(after_in_child=_abandon_used_pipes)
