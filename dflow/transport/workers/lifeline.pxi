# Ends a worker and its descendants when its parent is gone, and keeps it alive until then.
#
# The parent holds a record lock on the pool's file. The kernel lets go of it when that process dies
# or execs, and no sooner: it belongs to no thread, and a forked child does not inherit it. A native
# thread of the worker waits for the lock, so neither the GIL nor a stuck call can delay the end.

from libc.errno cimport EINTR, errno
from libc.signal cimport SIG_DFL, SIGINT, SIGKILL, SIGTERM, raise_, signal
from libc.stdio cimport SEEK_SET
from libc.string cimport memset
from posix.fcntl cimport F_RDLCK, F_SETLKW, fcntl, flock
from posix.signal cimport (
    SA_RESTART, SA_SIGINFO, SIG_SETMASK, kill, sigaction, sigaction_t, sigfillset, siginfo_t,
    sigset_t,
)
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
    MOST_SWEEPS = 20  # a descendant may start another while it is being looked for

cdef int lifeline_fd, lifeline_parent, lifeline_worker
cdef bytes lifeline_mark
cdef const char* lifeline_mark_text  # points into that


def hold_lifeline(int fd):
    """In the parent. Closing any descriptor of this file there ends all who watch it."""
    locks.lockf(fd, locks.LOCK_EX | locks.LOCK_NB)


def watch_lifeline(int fd, int parent, bytes mark not None):
    """In the worker, once. `fd` must stay open. `mark` is as for `signal_descendants`."""
    global lifeline_fd, lifeline_parent, lifeline_worker, lifeline_mark, lifeline_mark_text
    cdef pthread_t thread
    cdef sigset_t everything, previous
    cdef sigaction_t action
    lifeline_fd, lifeline_parent, lifeline_worker = fd, parent, getpid()
    lifeline_mark = mark
    lifeline_mark_text = lifeline_mark
    memset(&action, 0, sizeof(action))
    action.sa_sigaction, action.sa_flags = leave_to_parent, SA_SIGINFO | SA_RESTART
    sigaction(SIGINT, &action, NULL)
    sigaction(SIGTERM, &action, NULL)
    sigfillset(&everything)
    pthread_sigmask(SIG_SETMASK, &everything, &previous)
    cdef int error = pthread_create(&thread, NULL, die_with_parent, NULL)
    pthread_sigmask(SIG_SETMASK, &previous, NULL)
    if error:
        raise OSError(error, os.strerror(error))


cdef void leave_to_parent(int number, siginfo_t* info, void* context) noexcept nogil:
    """A service manager signals every process, and it is for the parent to say what follows.

    SIG_IGN would not do, since descendants inherit it. A fork inherits this, and so must be told.
    """
    cdef bint is_meant = number == SIGTERM and info.si_pid in (lifeline_parent, lifeline_worker)
    if is_meant or getpid() != lifeline_worker:
        signal(number, SIG_DFL)
        raise_(number)


cdef void* die_with_parent(void* unused) noexcept nogil:
    cdef flock whole_file
    memset(&whole_file, 0, sizeof(whole_file))
    whole_file.l_type, whole_file.l_whence = F_RDLCK, SEEK_SET
    cdef int status = fcntl(lifeline_fd, F_SETLKW, &whole_file)
    while status < 0 and errno == EINTR:
        status = fcntl(lifeline_fd, F_SETLKW, &whole_file)
    while status < 0 and getppid() == lifeline_parent:
        usleep(LIFELINE_POLL_US)
    for _ in range(MOST_SWEEPS):
        if not signal_each_descendant(lifeline_worker, lifeline_mark_text, SIGKILL, SIGKILL):
            break
    kill(-lifeline_worker, SIGKILL)
    kill(lifeline_worker, SIGKILL)
    return NULL
