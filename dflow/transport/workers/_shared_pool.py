"""The one pool that this process shares with all its workers. It is open while there are any."""

import os
import re
import select
import threading

from dflow._core.data import set_allocator
from dflow.errors import TransportError
from dflow.transport.shared._memory import Pool, committed_file
from dflow.transport.shared.limits import memory_limit
from dflow.transport.workers._link import hold_lifeline

_LIMIT_VARIABLE = "DFLOW_SHARED_MEMORY_LIMIT"
_UNITS = {"": 0, "K": 10, "M": 20, "G": 30, "T": 40}


class SharedPool:
    def __init__(self) -> None:
        limit = _limit()
        self.fd = committed_file("dflow-pool", 0)
        self.pool = Pool(self.fd, limit, False, _reclaim_after_forks)
        hold_lifeline(self.fd)
        self.users = 0
        self.displaced = set_allocator(self.pool.lease)  # a worker's own, if this process is one
        # Results are shared memory, which a fork does not snapshot. So regions live at one
        # are not reused until its child has gone: it holds the other end of one of these pipes.
        self.forks: list[int] = []
        self.forks_unknown = False


_lock = threading.RLock()  # the collector may close a worker from anywhere
_current: SharedPool | None = None
_forks_end: int | None = None


def acquire() -> SharedPool:
    global _current
    with _lock:
        shared = _current or SharedPool()
        shared.users += 1
        _current = shared
        return shared


def release(shared: SharedPool) -> None:
    global _current
    with _lock:
        shared.users -= 1
        if shared.users:
            return
        _current = None
        set_allocator(shared.displaced)
        while shared.forks:
            os.close(shared.forks.pop())
    shared.pool.close()


def _limit() -> int:
    text = os.environ.get(_LIMIT_VARIABLE, "").strip()
    if not text:
        return memory_limit() // 2
    match = re.fullmatch(r"([0-9]+) *(?:([KMGT])I?)?B?", text.upper())
    if match is None:
        raise TransportError(f"{_LIMIT_VARIABLE} is {text!r}; give bytes, like 1000000, 512M or 2G")
    return min(int(match[1]) << _UNITS[match[2] or ""], 1 << 56)


def _reclaim_after_forks() -> None:
    with _lock:
        shared = _current
        if shared is None:
            return
        poller = select.poll()
        for fd in shared.forks:
            poller.register(fd, select.POLLIN)
        for fd, _ in poller.poll(0) if shared.forks else ():
            shared.forks.remove(fd)
            os.close(fd)
        if not (shared.forks or shared.forks_unknown):
            shared.pool.reclaim_inherited()


def _before_fork() -> None:
    global _forks_end
    _lock.acquire()
    _forks_end = None
    if _current is not None:
        _reclaim_after_forks()
        try:
            ours, _forks_end = os.pipe()
        except OSError:
            _current.forks_unknown = True
        else:
            _current.forks.append(ours)


def _after_fork_in_parent() -> None:
    if _forks_end is not None:
        os.close(_forks_end)
    _lock.release()


def _after_fork_in_child() -> None:
    global _current, _lock
    shared, _current, _lock = _current, None, threading.RLock()
    if shared is not None:
        set_allocator(None)
        shared.pool.make_private()
        for fd in shared.forks:
            os.close(fd)


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
