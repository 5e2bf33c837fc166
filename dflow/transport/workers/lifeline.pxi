# Ends a worker when its parent is gone.
#
# The parent holds a record lock on the pool's file. The kernel lets go of it when that process dies
# or execs, and no sooner: it belongs to no thread, and a forked child does not inherit it. A native
# thread of the worker waits for the lock, so neither the GIL nor a stuck call can delay the end.

from libc.errno cimport EINTR, errno
from libc.signal cimport SIGKILL
from libc.stdio cimport SEEK_SET
from libc.string cimport memset
from posix.fcntl cimport F_RDLCK, F_SETLKW, fcntl, flock
from posix.signal cimport SIG_SETMASK, kill, sigfillset, sigset_t
from posix.unistd cimport getpid, getppid, usleep

import fcntl as locks
import os


cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass

    ctypedef void* (*thread_main)(void*) noexcept nogil
    int pthread_create(pthread_t* thread, void* attributes, thread_main main, void* argument)
    int pthread_sigmask(int how, const sigset_t* mask, sigset_t* previous)

cdef enum:
    LIFELINE_POLL_US = 250_000

cdef int lifeline_fd, lifeline_parent


def hold_lifeline(int fd):
    """In the parent. Closing any descriptor of this file there ends all who watch it."""
    locks.lockf(fd, locks.LOCK_EX | locks.LOCK_NB)


def watch_lifeline(int fd, int parent):
    """In the worker, once. `fd` must stay open."""
    global lifeline_fd, lifeline_parent
    cdef pthread_t thread
    cdef sigset_t everything, previous
    lifeline_fd, lifeline_parent = fd, parent
    sigfillset(&everything)
    pthread_sigmask(SIG_SETMASK, &everything, &previous)
    cdef int error = pthread_create(&thread, NULL, die_with_parent, NULL)
    pthread_sigmask(SIG_SETMASK, &previous, NULL)
    if error:
        raise OSError(error, os.strerror(error))


cdef void* die_with_parent(void* unused) noexcept nogil:
    cdef flock whole_file
    memset(&whole_file, 0, sizeof(whole_file))
    whole_file.l_type, whole_file.l_whence = F_RDLCK, SEEK_SET
    cdef int status = fcntl(lifeline_fd, F_SETLKW, &whole_file)
    while status < 0 and errno == EINTR:
        status = fcntl(lifeline_fd, F_SETLKW, &whole_file)
    while status < 0 and getppid() == lifeline_parent:
        usleep(LIFELINE_POLL_US)
    kill(getpid(), SIGKILL)
    return NULL
