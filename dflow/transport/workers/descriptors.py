"""Descriptors that a worker is to inherit."""

import fcntl
import os


def above_stdio(fd: int) -> int:
    """Takes `fd`. In a daemon that has closed 0 to 2, a child would take it for one of those."""
    if fd > 2:
        return fd
    try:
        return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)
    finally:
        os.close(fd)
