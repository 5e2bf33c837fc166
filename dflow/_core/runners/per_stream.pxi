# Gives each stream a runner of its own, for those that keep data between inputs.

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF

from dflow._core.engine cimport Job, Runner


@cython.final
cdef class PerStream(NodeRunner):
    """`function` makes a runner at a stream's first job. That is freed with the stream."""

    def __init__(self, name, function):
        super().__init__(name, 1)
        self.function = function

    cdef int run(self, Job* job) except -1:
        cdef Runner runner
        if job.kept[0] == NULL:
            runner = self.function()
            Py_INCREF(runner)
            job.kept[0] = <PyObject*>runner
        return (<Runner>job.kept[0]).run(job)
