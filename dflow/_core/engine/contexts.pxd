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
    static inline PyObject *df_copy_context(PyObject *context) {
        PyObject *copy = context ? PyContext_Copy(context) : PyContext_CopyCurrent();
        if (!copy) PyErr_Clear();
        return copy;
    }
    """
    PyObject** swap_context "df_swap_context"(PyObject** other) noexcept
    PyObject* copy_of_context "df_copy_context"(PyObject* context_or_null) noexcept
    object copy_current_context "PyContext_CopyCurrent"()
