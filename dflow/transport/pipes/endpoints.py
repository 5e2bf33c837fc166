"""Where pipes come from: `pair`, `listen` and `connect`."""

import contextlib
import errno
import os
import re
import select
import socket
import stat
import struct
from concurrent.futures import Future

from dflow._core.system import Origin
from dflow.errors import TransportError
from dflow.transport.pipes._frame import MAX_MESSAGE_BYTES
from dflow.transport.pipes._operations import Declined, Operation, OperationQueue
from dflow.transport.pipes.pipe import Pipe, checked_limit

_LOOPBACK = "127.0.0.1"
_MAX_PATH_BYTES = 107
_TCP = re.compile(
    r"(?P<bare>[0-9]+)|(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:/\[\]\s]*))(?::(?P<port>[0-9]+))?/?"
)
_CREDENTIALS = struct.Struct("iII")  # pid, uid, gid


def pair(*, max_message_bytes: int = MAX_MESSAGE_BYTES) -> tuple[Pipe, Pipe]:
    """Two connected ends over shared memory. Until it is used, either can go to a child process."""
    checked_limit(max_message_bytes)
    left, right = socket.socketpair()
    return _pipe(left, max_message_bytes), _pipe(right, max_message_bytes)


def listen(url: str, *, max_message_bytes: int = MAX_MESSAGE_BYTES) -> "Listener":
    """Accept pipes at "unix:PATH", "unix:@NAME", "tcp:PORT" or "tcp://HOST:PORT".

    "unix:" and "tcp:" alone pick a free address, which the listener's `url` gives. TCP listens on
    loopback unless a host is named.
    """
    checked_limit(max_message_bytes)
    address = _parse(url)
    try:
        if isinstance(address, str):
            server = _listen_unix(address)
        else:
            family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
            server = socket.create_server(address, family=family)
    except OSError as error:
        raise TransportError(f"cannot listen at {url!r}: {error.strerror or error}") from error
    return Listener(server, max_message_bytes)


def connect(
    url: str, *, timeout: float | None = 10.0, max_message_bytes: int = MAX_MESSAGE_BYTES
) -> Pipe:
    """A pipe to the listener at `url`. Blocks until the system has connected, not for `accept`."""
    checked_limit(max_message_bytes)
    address = _parse(url)
    if not (address if isinstance(address, str) else address[1]):
        raise ValueError(f"{url!r} names no address to connect to; use the listener's url")
    try:
        if isinstance(address, str):
            connection = _connect_unix(address, timeout)
        else:
            connection = socket.create_connection(address, timeout)
    except (TimeoutError, BlockingIOError):
        raise TimeoutError(f"{url!r} did not take the connection in {timeout} s") from None
    except OSError as error:
        raise TransportError(
            f"cannot connect to {url!r}: {error.strerror or error}; is a listener running there?"
        ) from error
    if not _is_own_user(connection):
        connection.close()
        raise TransportError(f"{url!r} belongs to another user; unix: pipes join one user only")
    return _pipe(connection, max_message_bytes)


class Listener:
    """Accepts pipes at `url`. Made by `listen`."""

    def __init__(self, server: socket.socket, max_message_bytes: int) -> None:
        server.setblocking(False)
        self._server = server
        self._max_bytes = max_message_bytes
        self._origin = Origin()
        self._operations = OperationQueue("dflow-listener", self._fail, self._release)
        self._accepted: socket.socket | None = None  # outlives a call cancelled at the last moment
        self._file: tuple[str, os.stat_result] | None = None
        address = server.getsockname()
        if isinstance(address, bytes):
            self.url = f"unix:@{os.fsdecode(address[1:])}"
        elif isinstance(address, str):
            self.url = f"unix:{address}"
            self._file = os.path.abspath(address), os.stat(address)
        else:
            host = f"[{address[0]}]" if server.family == socket.AF_INET6 else address[0]
            self.url = f"tcp://{host}:{address[1]}"

    def accept(self, *, timeout: float | None = None) -> Future[Pipe]:
        """The next pipe. Over unix:, other users' connections are closed and passed over."""
        if self._origin.is_forked:
            raise TransportError("this listener was made before the fork; listen in the child")
        return self._operations.submit(Operation("accept", self._accept, timeout))

    def close(self) -> None:
        """Fail pending `accept` calls and free the address. Accepted pipes stay open."""
        if not self._origin.is_forked:
            self._fail(TransportError("the listener is closed"))
            self._operations.join()

    def __enter__(self) -> "Listener":
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _accept(self, operation: Operation) -> Pipe:
        while self._accepted is None:
            try:
                connection, _ = self._server.accept()
            except (BlockingIOError, ConnectionAbortedError):
                self._operations.wait(operation, self._server.fileno(), select.POLLIN)
            except OSError as error:  # out of descriptors, say, which may pass
                raise Declined(TransportError(f"cannot accept: {error.strerror}")) from None
            else:
                if _is_own_user(connection):
                    self._accepted = connection
                else:
                    connection.close()
        operation.begin()
        connection, self._accepted = self._accepted, None
        return _pipe(connection, self._max_bytes)

    def _fail(self, error: BaseException) -> None:
        self._operations.fail(error)

    def _release(self) -> None:
        if self._file is not None:
            path, made = self._file
            with contextlib.suppress(OSError):
                if os.path.samestat(made, os.stat(path)):
                    os.unlink(path)
        if self._accepted is not None:
            self._accepted.close()
        self._server.close()


def _parse(url: str) -> str | tuple[str, int]:
    """A Unix socket's path, or a host and port."""
    if not isinstance(url, str):
        raise TypeError(f"an address is a str such as 'unix:/tmp/app', not {type(url).__name__}")
    scheme, colon, rest = url.partition(":")
    rest = rest.removeprefix("//")
    if colon and scheme == "unix":
        if len(os.fsencode(rest)) > _MAX_PATH_BYTES:
            raise ValueError(
                f"the path in {url!r} is over the {_MAX_PATH_BYTES} bytes that a socket may have; "
                "use a shorter one, or unix:@NAME"
            )
        return "\0" + rest[1:] if rest.startswith("@") else rest
    if colon and scheme == "tcp" and (match := _TCP.fullmatch(rest)):
        port = int(match["bare"] or match["port"] or 0)
        if port <= 0xFFFF:
            return match["v6"] or match["host"] or _LOOPBACK, port
    raise ValueError(
        f"{url!r} is not an address; write unix:PATH, unix:@NAME, tcp:PORT or tcp://HOST:PORT"
    )


def _listen_unix(path: str) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        server = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        os.fchmod(server.fileno(), 0o600)  # the file gets this mode, with no moment of exposure
        try:
            server.bind(path)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or not _is_stale(path):
                raise
            os.unlink(path)
            server.bind(path)
        server.listen(socket.SOMAXCONN)
        on_failure.pop_all()
    return server


def _is_stale(path: str) -> bool:
    """Whether `path` is a socket file that a killed listener left behind."""
    if path.startswith("\0") or not stat.S_ISSOCK(os.lstat(path).st_mode):
        return False
    # A live listener answers a datagram socket with "wrong type", and so accepts no stray pipe.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        return probe.connect_ex(path) == errno.ECONNREFUSED


def _connect_unix(path: str, timeout: float | None) -> socket.socket:
    with contextlib.ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(timeout)
        connection.connect(path)
        on_failure.pop_all()
    return connection


def _is_own_user(connection: socket.socket) -> bool:
    if connection.family != socket.AF_UNIX:
        return True  # TCP does not tell
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return bool(_CREDENTIALS.unpack(peer)[1] == os.geteuid())


def _pipe(connection: socket.socket, max_message_bytes: int) -> Pipe:
    if connection.family != socket.AF_UNIX:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    return Pipe(connection.detach(), max_message_bytes=max_message_bytes)
