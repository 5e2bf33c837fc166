cpdef object call(Entrance entrance, tuple values, object timeout)
