cimport cython

from dflow._core.stages cimport Source


cdef enum:
    MOST_VALUES = 32  # the graph's inputs, the nodes' results and what is fed back, together
    MOST_ARGUMENTS = 8


# One node of a course. Values are numbered: the graph's inputs, each leg's result, each loop's.
cdef struct Leg:
    void* stage
    void* runner
    int root  # the graph's input whose header it sees
    int count
    int arguments[MOST_ARGUMENTS]


# An input of `previous`, and the number of the value that it will have next.
cdef struct Loop:
    void* join
    int port, source


@cython.final
cdef class Course:
    cdef Source source
    cdef tuple stages, outputs
    cdef Leg legs[MOST_VALUES]
    cdef bint is_shared[MOST_VALUES]  # by value: it has several consumers
    cdef Loop loops[MOST_VALUES]
    cdef int length, loop_count, only_output
    cdef bint has_branches
