cimport cython

from dflow._core.stages cimport Source


cdef enum:
    MOST_VALUES = 32  # the graph's inputs and the nodes' results together
    MOST_ARGUMENTS = 8


# One node of a course. Values are numbered: first the graph's inputs, then each leg's result.
cdef struct Leg:
    void* stage
    void* runner
    int root  # the graph's input whose header it sees
    int count
    int arguments[MOST_ARGUMENTS]


@cython.final
cdef class Course:
    cdef Source source
    cdef tuple stages, outputs
    cdef Leg legs[MOST_VALUES]
    cdef bint is_shared[MOST_VALUES]  # by value: it has several consumers
    cdef int length, only_output
    cdef bint has_branches
