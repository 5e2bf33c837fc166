# Where the objects of a `per_stream` node live.
#
# An object that is bound to an instance has it for its home. A stage then also lists the lines that
# have work by home, so that finding the next job does not mean passing those whose home is busy.

from dflow._core.engine cimport Caller, Crew, Entries, takes_work
from dflow._core.system cimport list_append, list_remove


# The lane of the node's TeardownStage. Its `kept` is the stream's object.
cdef struct ObjectLine:
    Line line
    Caller* holder  # counted, from the first job until the teardown, so that the stream lasts


cdef inline void list_at_home(Entries* by_home, Line* line) noexcept nogil:
    line.at_home.record = line
    list_append(&by_home[line.home], &line.at_home)


cdef inline void unlist_at_home(Entries* by_home, Line* line) noexcept nogil:
    list_remove(&by_home[line.home], &line.at_home)


cdef int first_at_home(Entries* by_home, Crew crew, Line** found) noexcept nogil:
    """The line that has waited longest of those that an instance can take; and that one, or -1.

    A stream that has no home gets the free instance with the fewest.
    """
    cdef Line* first = NULL
    cdef Line* line
    cdef int chosen = -1, emptiest = -1, i
    for i in range(crew.size):
        if crew.instances[i].job != NULL or crew.instances[i].lost:
            continue
        if emptiest < 0 or crew.instances[i].streams < crew.instances[emptiest].streams:
            emptiest = i if takes_work(crew, &crew.instances[i]) else emptiest
        line = <Line*>by_home[i + 1].first.record if by_home[i + 1].count else NULL
        if line != NULL and (first == NULL or line.turn < first.turn):
            first, chosen = line, i
    line = <Line*>by_home[0].first.record if by_home[0].count and emptiest >= 0 else NULL
    if line != NULL and (first == NULL or line.turn < first.turn):
        first, chosen = line, emptiest
    found[0] = first
    return chosen
