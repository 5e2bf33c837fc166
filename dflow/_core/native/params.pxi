# A node's params, as C reads them.

cimport cython
from libc.stdlib cimport free
from libc.string cimport memcpy

from dflow._core.data cimport Msg, copy_data, guard_msg, native_from_plain, release_msg
from dflow._core.system cimport zeroed
from dflow_node cimport (
    DFLOW_PARAM_BOOL, DFLOW_PARAM_DATA, DFLOW_PARAM_DTYPE, DFLOW_PARAM_FLOAT, DFLOW_PARAM_INT,
    DFLOW_PARAM_LIST, DFLOW_PARAM_STRING, dflow_msg, dflow_param,
)

import numbers
import os

import numpy as np

from dflow.dtypes import DType
from dflow.errors import DfException, OptionError


cdef enum:
    MAX_NESTING = 32


@cython.final
cdef class Params:
    """A copy of a mapping. Raises OptionError, naming the param, for a value that C cannot read."""

    def __cinit__(self, params):
        cdef dflow_param* items = make_list(&self.root, 2 * len(params))
        for name, value in params.items():
            if not isinstance(name, str) or "\0" in name:
                raise OptionError(f"the name of a param must be a str with no NUL, not {name!r}")
            try:
                fill(items, name, 0)
                fill(items + 1, value, 0)
            except (DfException, TypeError, ValueError) as error:
                reason = getattr(error, "message", error)
                raise OptionError(f"param {name!r}: {reason}") from None
            items += 2

    def __dealloc__(self):
        clear(&self.root)


cdef dflow_param* make_list(dflow_param* param, size_t count) noexcept:
    param.kind = DFLOW_PARAM_LIST
    param.items = <dflow_param*>zeroed(count * sizeof(dflow_param))
    param.count = count
    return <dflow_param*>param.items


cdef int fill(dflow_param* param, object value, int nesting) except -1:
    cdef dflow_param* items
    cdef bytes text
    if isinstance(value, (bool, np.bool_)):
        param.kind, param.integer = DFLOW_PARAM_BOOL, bool(value)
    elif isinstance(value, (DType, np.dtype)) or (
        isinstance(value, type) and issubclass(value, np.generic)
    ):
        dtype = value if isinstance(value, DType) else DType.from_numpy(value)
        param.kind, param.integer = DFLOW_PARAM_DTYPE, dtype.dtype
    elif isinstance(value, numbers.Integral):
        if not -2**63 <= int(value) < 2**63:
            raise ValueError(f"{value} does not fit 64 bits")
        param.kind, param.integer, param.real = DFLOW_PARAM_INT, value, value
    elif isinstance(value, numbers.Real):
        param.kind, param.real = DFLOW_PARAM_FLOAT, value
    elif isinstance(value, (str, os.PathLike)):
        text = os.fsdecode(value).encode("utf-8", "surrogateescape")
        param.kind, param.count = DFLOW_PARAM_STRING, len(text)
        param.text = <char*>memcpy(zeroed(len(text) + 1), <char*>text, len(text))
    elif isinstance(value, (list, tuple)):
        if nesting == MAX_NESTING:
            raise ValueError(f"its lists are nested more than {MAX_NESTING} deep")
        value = tuple(value)
        items = make_list(param, len(value))
        for item in value:
            fill(items, item, nesting + 1)
            items += 1
    else:
        fill_data(param, value)
    return 0


cdef int fill_data(dflow_param* param, object value) except -1:
    cdef Msg* msg = NULL if value is None else native_from_plain(value)
    if msg == NULL:
        raise TypeError(
            "expected a bool, int, float, str, path, dtype, bytes, array of numbers or a list of "
            f"those, not {value!r}"
        )
    param.kind, param.data = DFLOW_PARAM_DATA, <dflow_msg*>msg
    if not copy_data(msg):
        raise MemoryError(f"cannot allocate {msg.tensor.nbytes} bytes")
    guard_msg(msg)
    return 0


cdef void clear(const dflow_param* param) noexcept:
    cdef size_t i
    if param.items != NULL:
        for i in range(param.count):
            clear(&param.items[i])
    free(<void*>param.items)
    free(<void*>param.text)
    release_msg(<Msg*>param.data)
