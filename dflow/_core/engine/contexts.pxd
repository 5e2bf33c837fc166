# Copies of context variables, for those who admit transactions.


cdef extern from "Python.h":
    object copy_current_context "PyContext_CopyCurrent"()
