"""One direction of a connection, which moves bytes and never blocks.

Over a Unix socket, each sender opens its direction with a greeting that carries a ring of shared
memory and a socket to ring bells on. So neither end waits for the other to start, and an end
that has not been used is only a socket, which can be handed to another process.
"""

import contextlib
import fcntl
import os
import select
import socket
from array import array

from dflow.errors import LayoutError, TransportError
from dflow.transport.pipes._frame import SMALL_BYTES
from dflow.transport.shared._memory import RING_BYTES, ByteRing, committed_file

_RING, _PLAIN = b"DFR1", b"DFS1"  # greetings: the bytes follow in a ring, or on the socket
# Linux's numbers. A Python that was built for old systems, as conda's are, lacks their names.
_F_ADD_SEALS, _F_GET_SEALS, _F_SEAL_SEAL, _F_SEAL_SHRINK = 1033, 1034, 1, 2


class SocketDirection:
    """Bytes on the socket itself, which stays the caller's."""

    def __init__(self, connection: socket.socket, writes: bool) -> None:
        self._connection = connection
        self._writes = writes

    def move(self, view: memoryview) -> int:
        """Send from or receive into `view`. Gives the count, 0 for "wait", or raises EOFError."""
        try:
            if self._writes:
                return self._connection.send(view, socket.MSG_NOSIGNAL)
            count = self._connection.recv_into(view)
        except BlockingIOError:
            return 0
        except ConnectionError:
            raise EOFError from None
        if count == 0:
            raise EOFError
        return count

    def write_whole(self, view: memoryview) -> bool:
        """Send all of a small `view` at once, if that is sure to work. If not, send none."""
        return False

    def writable(self) -> bool:
        """Whether `move` would take a byte, or fail, at once. If not, wait."""
        poller = select.poll()
        poller.register(self._connection, select.POLLOUT)
        return bool(poller.poll(0))

    def ready(self) -> int:
        """How many bytes are sure to move at once."""
        return 0

    def peek(self, size: int) -> bytearray:
        """Up to `size` of the `ready` bytes."""
        return bytearray()

    def skip(self, size: int) -> None:
        """Pass over bytes that `peek` gave."""

    def linger(self, size: int, seconds: float) -> None:
        """Wait a little for so many bytes to be `ready`, if they ever can be."""

    def awaited(self) -> tuple[int, int]:
        """The descriptor and event to poll after `move` gave 0."""
        return self._connection.fileno(), select.POLLOUT if self._writes else select.POLLIN

    def close(self) -> None:
        """Release what this direction has of its own."""

    def abandon(self) -> None:
        """Let go of a forked child's copy, leaving the parent's as it is."""


class RingDirection(SocketDirection):
    """Bytes in a ring of shared memory, or on the socket if the sender could get none."""

    def __init__(self, connection: socket.socket, writes: bool) -> None:
        super().__init__(connection, writes)
        self._greeted = False
        self._shared: tuple[ByteRing, socket.socket] | None = None

    def move(self, view: memoryview) -> int:
        if not self._greeted:
            try:
                self._greet() if self._writes else self._hear_greeting()
            except BlockingIOError:
                return 0
            except ConnectionError:
                raise EOFError from None
            self._greeted = True
        if self._shared is None:
            return super().move(view)

        ring, bell = self._shared
        if self._writes and ring.peer_closed():
            raise EOFError
        count, wake = ring.move(view)
        if count == 0:
            peer_is_gone = _drain(bell)  # before the last look, so that its last bytes are seen
            ring.ask_for_bell()
            count, wake = ring.move(view)
            if count == 0 and peer_is_gone:
                raise EOFError
        if wake:
            _ring(bell)
        return count

    def write_whole(self, view: memoryview) -> bool:
        if self._shared is None:
            return False
        ring, bell = self._shared
        if ring.peer_closed() or not len(view) <= min(SMALL_BYTES, ring.ready()):
            return False
        if ring.move(view)[1]:
            _ring(bell)
        return True

    def writable(self) -> bool:
        if self._shared is None:
            return super().writable()
        ring, bell = self._shared
        peer_is_gone = _drain(bell)
        ring.ask_for_bell()
        return peer_is_gone or ring.ready() > 0

    def ready(self) -> int:
        return self._shared[0].ready() if self._shared else 0

    def peek(self, size: int) -> bytearray:
        return self._shared[0].peek(size) if self._shared else bytearray()

    def skip(self, size: int) -> None:
        if self._shared and self._shared[0].skip(size):
            _ring(self._shared[1])

    def linger(self, size: int, seconds: float) -> None:
        if self._shared is None:
            return
        ring, bell = self._shared
        ring.spin(size)
        if ring.ready() < size and not _drain(bell):
            ring.ask_for_bell()
            if ring.ready() < size:
                poller = select.poll()
                poller.register(bell, select.POLLIN)
                poller.poll(1000 * seconds)

    def awaited(self) -> tuple[int, int]:
        return (self._shared[1].fileno(), select.POLLIN) if self._shared else super().awaited()

    def close(self) -> None:
        shared, self._shared = self._shared, None
        if shared:
            shared[0].close()
            with contextlib.suppress(OSError):
                shared[1].shutdown(socket.SHUT_RDWR)  # also if a forked child has a copy
            shared[1].close()

    def abandon(self) -> None:
        shared, self._shared = self._shared, None
        if shared:
            shared[1].close()

    def _greet(self) -> None:
        with contextlib.ExitStack() as lent:
            try:
                memory = committed_file("dflow-pipe", RING_BYTES)
                lent.callback(os.close, memory)
                fcntl.fcntl(memory, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_SEAL)
                ring = ByteRing(memory, True)
                bell, theirs = socket.socketpair()
            except OSError:
                self._connection.send(_PLAIN, socket.MSG_NOSIGNAL)
                return
            lent.enter_context(theirs)
            bell.setblocking(False)
            self._shared = ring, bell
            rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", [memory, theirs.fileno()])
            self._connection.sendmsg([_RING], [rights], socket.MSG_NOSIGNAL)

    def _hear_greeting(self) -> None:
        fds = array("i")
        greeting, extras, flags, _ = self._connection.recvmsg(
            len(_RING), socket.CMSG_SPACE(2 * fds.itemsize), socket.MSG_CMSG_CLOEXEC
        )
        for level, kind, data in extras:
            if (level, kind) == (socket.SOL_SOCKET, socket.SCM_RIGHTS):
                fds.frombytes(data)
        try:
            if not greeting:
                raise EOFError
            if greeting == _PLAIN:
                return
            if greeting == _RING and flags & socket.MSG_CTRUNC:
                raise TransportError("this process is out of file descriptors; raise `ulimit -n`")
            if greeting != _RING or len(fds) != 2 or not _is_a_safe_ring(fds[0]):
                raise LayoutError("greeting", f"the peer is no dflow pipe: it sent {greeting!r}")
            self._shared = ByteRing(fds[0], False), socket.socket(fileno=fds[1])
            fds.pop()
            self._shared[1].setblocking(False)
        finally:
            for fd in fds:
                os.close(fd)


def _is_a_safe_ring(fd: int) -> bool:
    """Touching a mapping past the end of its file is a bus error, so the file must not shrink."""
    try:
        sealed = fcntl.fcntl(fd, _F_GET_SEALS) & _F_SEAL_SHRINK
    except OSError:
        return False
    return bool(sealed) and os.fstat(fd).st_size == RING_BYTES


def _ring(bell: socket.socket) -> None:
    with contextlib.suppress(BlockingIOError, ConnectionError):
        bell.send(b"!", socket.MSG_NOSIGNAL)


def _drain(bell: socket.socket) -> bool:
    """Take the bells that have rung. True if the peer has closed its end."""
    try:
        return not bell.recv(256)
    except BlockingIOError:
        return False
    except ConnectionError:
        return True
