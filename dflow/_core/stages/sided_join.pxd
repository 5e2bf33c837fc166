from dflow._core.engine cimport Payload, Stage, Stream

cdef Payload* fed_back(Stage join, int port, Stream* stream) noexcept nogil
