from dflow._core.entrance cimport Entrance


cpdef object call(Entrance entrance, tuple values, object timeout)
