# What a stream has for itself at a node: a runner that keeps data between inputs, or an object.

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF, Py_XDECREF

from dflow._core.engine cimport Job, Runner, Token, this_thread

from dflow._core.engine.outcomes import Failure


@cython.final
cdef class PerStream(NodeRunner):
    """`function` makes a runner at a stream's first job. That is freed with the stream."""

    def __init__(self, name, function):
        super().__init__(name, 1)
        self.function = function

    cdef int run(self, Job* job) except -1:
        if job.kept[0] == NULL:
            keep(job.kept, <Runner?>self.function())
        return (<Runner>job.kept[0]).run(job)


@cython.final
cdef class StreamMethod:
    """Calls function `position` of the object that the job's stream has, or `new_object` gives."""

    cdef object new_object
    cdef int position

    def __init__(self, new_object, int position):
        self.new_object, self.position = new_object, position

    def __call__(self, *arguments):
        cdef PyObject** kept = this_thread().job.kept
        if kept[0] == NULL or (<object>kept[0]).is_lost:
            keep(kept, self.new_object())
        return (<object>kept[0]).functions[self.position](*arguments)


@cython.final
cdef class TeardownRunner(NodeRunner):
    """Tears down the object that a StreamMethod has made, and gives `report` what that raises."""

    def __init__(self, name, identity, report):
        super().__init__(name, 0, identity)
        self.function = report

    cdef int run(self, Job* job) except -1:
        self.start(job)
        return 0

    cdef object start(self, Job* job):
        if job.kept[0] == NULL:
            return None
        instance = <object>job.kept[0]
        job.kept[0] = NULL
        Py_DECREF(instance)
        return instance.tear_down()

    cdef object proceed(self, Job* job, object result, object error):
        if error is not None:
            raise error

    cdef object failure(self, Job* job, object error, Token* token):
        failure = Failure(self.function(error), error)
        failure.collect()
        return failure


cdef inline void keep(PyObject** place, object state) noexcept:
    cdef PyObject* old = place[0]
    Py_INCREF(state)
    place[0] = <PyObject*>state
    Py_XDECREF(old)
