# Unnamed files of shared memory.

from cpython.exc cimport PyErr_SetFromErrno

from dflow._core.system cimport df_memfd_create

import os


def committed_file(str label not None, size):
    """The descriptor of a new file whose `size` bytes exist: using them is never a bus error."""
    cdef int fd = df_memfd_create(label.encode())
    if fd < 0:
        PyErr_SetFromErrno(OSError)
    try:
        if fd <= 2:  # a daemon closed descriptors 0 to 2, and a child process would reopen them
            from fcntl import F_DUPFD_CLOEXEC, fcntl

            low, fd = fd, fcntl(fd, F_DUPFD_CLOEXEC, 3)
            os.close(low)
        if size:
            os.posix_fallocate(fd, 0, size)
    except BaseException:
        os.close(fd)
        raise
    return fd
