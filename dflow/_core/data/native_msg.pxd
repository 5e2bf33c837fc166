# What a dflow_msg is, and its way to and from Python. Whoever gets a Msg* owns one reference.
# A release may call foreign code, or a finaliser: never release under Core.lock.

from cpython.ref cimport PyObject
from libc.stdint cimport int32_t
from libc.stdlib cimport free

from dflow_node cimport dflow_api


cdef extern from *:
    """
    static inline void df_count_up(size_t *count) {
        __atomic_fetch_add(count, 1, __ATOMIC_RELAXED);
    }
    /* Pair LET_GO: the one holder that is left sees what the others wrote. */
    static inline int df_count_is_one(const size_t *count) {
        return __atomic_load_n(count, __ATOMIC_ACQUIRE) == 1;
    }
    static inline int df_count_down(size_t *count) {
        return df_count_is_one(count) || __atomic_fetch_sub(count, 1, __ATOMIC_ACQ_REL) == 1;
    }
    """
    void count_up "df_count_up"(size_t* count) noexcept nogil
    bint count_is_one "df_count_is_one"(const size_t* count) noexcept nogil
    bint count_down "df_count_down"(size_t* count) noexcept nogil  # true for the last


cdef struct Msg:
    const dflow_api* api
    size_t refs
    void* passed_by  # the Context that is passing on this very record, its input
    PyObject* origin  # the Python value that it still equals, kept alive by the block; or NULL
    int32_t type
    bint guarded  # read-only because others see it, whatever `origin` allows
    bint as_tensor  # Python gets a Tensor, not an ndarray
    df_header header
    df_tensor tensor  # dtype is DFLOW_NO_DTYPE for plain bytes; block is NULL if it is empty


cdef dflow_api* api_table() noexcept nogil

# An empty message. A NULL header stands for zeroes.
cdef Msg* new_msg(const df_header* header) noexcept nogil
cdef Msg* share_msg(const Msg* source) noexcept nogil

# Gives it a writable copy of its data. False if there is no memory.
cdef bint copy_data(Msg* msg) noexcept nogil

# Tensors and bytes, shared where that can be done. NULL for other values.
cdef Msg* native_from_plain(object value) except? NULL

# As native_from_plain, on a consumer's behalf: NULL too for None, and in place of an exception.
cdef Msg* try_native(object value) noexcept

# Any value: numbers and sequences of them as np.asarray would take them, the rest serialized.
cdef Msg* native_from_value(object value) except NULL
cdef Msg* native_from_message(FlowMsg message) except NULL

cdef object value_from_native(const Msg* msg)
cdef FlowMsg message_from_native(const Msg* msg)


cdef inline void release_msg(Msg* msg) noexcept nogil:
    if msg != NULL and count_down(&msg.refs):
        df_tensor_release(&msg.tensor)
        free(msg)


cdef inline bint stands_for(const Msg* msg, object value) noexcept:
    """Whether value_from_native gives back this value, or a Tensor over its memory."""
    return msg.origin == <PyObject*>value or msg.as_tensor


cdef inline void guard_msg(Msg* msg) noexcept nogil:
    msg.guarded = msg.tensor.readonly = True
