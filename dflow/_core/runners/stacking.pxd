cimport numpy as cnp

# `value` as an ndarray with no copy, if it is an array, a Tensor or a number; otherwise None.
cdef cnp.ndarray array_of(object value)

# Why `value` cannot be stacked with `like`, or None. Axis `free` may differ; -1 for none.
cdef str mismatch(object value, object like, int free)

# The arrays or Tensors `items` along a new axis 0, which zeros extend to `rows`. Unless `pad` is
# None, it extends their own axis 0 to the longest.
cdef object stack(list items, Py_ssize_t rows, object pad)

# `array`, as a Tensor if `like` is one. `shift` axes were added in front of those of `like`.
cdef object in_kind(object array, object like, int shift)
