# Finds and signals the processes that a worker has started. `descendants.py` says which count.
#
# It needs no GIL, since a worker whose parent has died does this whatever its threads are doing.

from libc.stdio cimport FILE, fclose, fopen, fread, snprintf, sscanf
from libc.stdlib cimport atoi, free
from libc.string cimport strcmp, strrchr
from posix.signal cimport kill
from posix.unistd cimport getpid


cdef extern from "<dirent.h>" nogil:
    ctypedef struct DIR:
        pass

    struct dirent:
        char* d_name

    DIR* opendir(const char* path)
    dirent* readdir(DIR* folder)
    int closedir(DIR* folder)


cdef extern from "<stdio.h>" nogil:
    ssize_t getdelim(char** line, size_t* room, int delimiter, FILE* file)


cdef struct ProcessFacts:
    int pid
    int group
    int threads
    char state
    unsigned long long born  # in clock ticks since the machine started


def signal_descendants(int worker, bytes mark not None, int number):
    """Count them, and signal those that have left the worker's group. `mark` is `NAME=value`.

    Once the worker has been reaped, a group with its number may be a stranger's.
    """
    cdef const char* text = mark
    cdef int count
    with nogil:
        count = signal_each_descendant(worker, text, number, 0)
    return count


cdef int signal_each_descendant(
    int worker, const char* mark, int to_strays, int to_group
) noexcept nogil:
    """Signal 0 sends nothing."""
    cdef ProcessFacts own, other
    cdef dirent* entry
    cdef int count = 0
    if not read_facts("self", &own) or own.pid != getpid():
        return 0  # there is no /proc, or it is that of another namespace of process ids
    cdef DIR* folder = opendir("/proc")
    if folder == NULL:
        return 0
    while True:
        entry = readdir(folder)
        if entry == NULL:
            break
        if atoi(entry.d_name) in (0, worker) or not read_facts(entry.d_name, &other):
            continue
        if other.born < own.born or (other.state == c'Z' and other.threads <= 1):
            continue
        if other.group == worker:
            count += kill(other.pid, to_group) == 0
        elif has_mark(other.pid, mark):
            count += kill(other.pid, to_strays) == 0
    closedir(folder)
    return count


cdef bint read_facts(const char* name, ProcessFacts* facts) noexcept nogil:
    cdef char text[1024]
    snprintf(text, sizeof(text), "/proc/%s/stat", name)
    cdef FILE* file = fopen(text, "re")
    if file == NULL:
        return False
    cdef size_t size = fread(text, 1, sizeof(text) - 1, file)
    fclose(file)
    text[size] = 0
    facts.pid = atoi(text)
    cdef char* rest = strrchr(text, c')')  # the program's name, before it, may hold anything
    return rest != NULL and 4 == sscanf(
        rest,
        ") %c %*s %d %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %d %*s %llu",
        &facts.state, &facts.group, &facts.threads, &facts.born,
    )


cdef bint has_mark(int pid, const char* mark) noexcept nogil:
    cdef char path[32]
    cdef char* variable = NULL
    cdef size_t room = 0
    cdef bint found = False
    snprintf(path, sizeof(path), "/proc/%d/environ", pid)
    cdef FILE* file = fopen(path, "re")
    if file == NULL:
        return False
    while not found and getdelim(&variable, &room, 0, file) > 0:
        found = strcmp(variable, mark) == 0
    free(variable)
    fclose(file)
    return found
