# Keeps a node's context variables apart from those of whichever thread runs it. It needs the GIL.
#
# Entering a new Context for each job would cost as much as a small function. So the thread's
# pointer to its context is exchanged for the job's, which is mostly NULL: Python takes that for an
# empty context, and makes a real one only when a variable is set.

from cpython.object cimport PyObject


cdef extern from *:
    """
    static inline PyObject **df_swap_context(PyObject **other) {
        PyThreadState *thread = PyThreadState_Get();
        PyObject *own = thread->context;
        thread->context = *other;
        thread->context_ver++; /* each variable remembers its value for one version */
        *other = own;
        return &thread->context;
    }

    /* With no memory left, the job does without. */
    static PyObject *df_copy_context(PyObject *context) {
        PyObject *copy = context ? PyContext_Copy(context) : PyContext_CopyCurrent();
        if (!copy) PyErr_Clear();
        return copy;
    }
    """
    PyObject** swap_context "df_swap_context"(PyObject** other) noexcept
    PyObject* copy_of_context "df_copy_context"(PyObject* context_or_null) noexcept


cdef inline bint enter_context(Job* job, Stage stage) noexcept:
    """True if `leave_context` must follow. An instance's own thread keeps its context."""
    cdef Contexts contexts = job.core.graph.contexts
    cdef bint is_new = job.reason != RESUME and job.reason != ABORT
    job.written = NULL
    if contexts == THE_CALLERS_COPIED:
        if is_new and job.inputs.context != NULL:
            job.context = copy_of_context(job.inputs.context.object)
        swap_context(&job.context)
        return True
    if contexts == THE_THREADS or (job.role == PINNED and not stage.pauses):
        return False
    if is_new and job.role == PINNED:
        job.context = copy_of_context(NULL)
    job.written = swap_context(&job.context)
    return True


cdef inline void leave_context(Job* job, Stage stage) noexcept:
    swap_context(&job.context)
    if job.core.graph.contexts == THE_CALLERS_COPIED and job.context != NULL and not stage.mixes:
        job.bequest = copy_of_context(job.context)
