# Counted memory: the pool, and blocks over memory that something else owns.

cimport cython
from cpython.buffer cimport PyBuffer_FillInfo, PyBuffer_IsContiguous
from cpython.memoryview cimport PyMemoryView_FromObject, PyMemoryView_GET_BUFFER
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from dflow._core.system cimport (
    atomic_exchange, atomic_fetch_add, atomic_load, atomic_long, df_mutex, df_mutex_lock,
    df_mutex_unlock,
)

from operator import index

from dflow.errors import DfException


cdef extern from "df_pool.h" nogil:
    ctypedef struct df_pool:
        df_mutex lock
        size_t live
        size_t kept

    ctypedef struct df_block_stack:
        pass

    void df_block_init(
        df_block* block, void* data, size_t size, void (*release)(df_block*) noexcept nogil,
        void* context,
    )
    void df_block_stack_push(df_block_stack* stack, df_block* block)
    df_block* df_block_stack_take(df_block_stack* stack)
    df_block* df_pool_alloc(df_pool* pool, size_t size, size_t align)
    void df_pool_trim(df_pool* pool)


cdef extern from "<pthread.h>" nogil:
    ctypedef void (*fork_hook "df_fork_hook")() noexcept nogil
    int pthread_atfork(fork_hook prepare, fork_hook parent, fork_hook child)


ctypedef int (*pending_call)(void* argument) noexcept


cdef extern from "Python.h" nogil:
    """
    typedef void (*df_fork_hook)(void);

    /* PyGILState_Check says yes on every thread once a subinterpreter has been made. */
    static inline int df_holds_gil(void) {
    #if PY_VERSION_HEX >= 0x030D0000
        PyThreadState *running = PyThreadState_GetUnchecked();
    #else
        PyThreadState *running = _PyThreadState_UncheckedGet();
    #endif
        return running != NULL && running == PyGILState_GetThisThreadState();
    }
    """
    bint df_holds_gil()
    bint Py_IsInitialized()
    int Py_AddPendingCall(pending_call call, void* argument)
    void drop_reference "Py_DECREF"(PyObject* owner)


ctypedef struct foreign_block:
    df_block block
    df_release_hook release


cdef enum:
    # Below this a copy takes less time than getting the GIL back may.
    LONG_COPY = 256 * 1024

cdef df_pool pool
cdef atomic_long foreign_count  # live blocks that are not the pool's
cdef df_block_stack deferred  # blocks whose owner waits for a thread that holds the GIL
cdef atomic_long deferred_count
cdef atomic_long drop_requested
cdef dict hooks = {"allocator": None}
cdef atomic_long has_allocator  # saves looking it up


cdef void lock_pool() noexcept nogil:
    df_mutex_lock(&pool.lock)


cdef void unlock_pool() noexcept nogil:
    df_mutex_unlock(&pool.lock)


# A forked child must not inherit the lock from a thread that it does not have.
pthread_atfork(lock_pool, unlock_pool, unlock_pool)


cdef df_block* block_alloc(size_t size, size_t align) noexcept nogil:
    return df_pool_alloc(&pool, size, align)


cdef void free_foreign(df_block* block) noexcept nogil:
    free(block)
    atomic_fetch_add(&foreign_count, -1)


cdef void release_foreign(df_block* block) noexcept nogil:
    if (<foreign_block*>block).release != NULL:
        (<foreign_block*>block).release(block.context)
    free_foreign(block)


cdef df_block* block_wrap(
    void* data, size_t size, df_release_hook release, void* context
) noexcept nogil:
    cdef foreign_block* foreign = <foreign_block*>malloc(sizeof(foreign_block))
    if foreign == NULL:
        return NULL
    df_block_init(&foreign.block, data, size, release_foreign, context)
    foreign.release = release
    atomic_fetch_add(&foreign_count, 1)
    return &foreign.block


cdef bint has_deferred() noexcept nogil:
    return atomic_load(&deferred_count) > 0


cdef void drop_deferred() noexcept:
    cdef df_block* block = df_block_stack_take(&deferred)
    cdef df_block* following = block
    cdef long count = 0
    while following != NULL:  # counted first, since a finaliser may take long
        following, count = following.next, count + 1
    if count:
        atomic_fetch_add(&deferred_count, -count)
    while block != NULL:
        following = block.next
        Py_XDECREF(<PyObject*>block.context)
        free_foreign(block)
        block = following


cdef int drop_on_request(void* unused) noexcept:
    atomic_exchange(&drop_requested, 0)
    drop_deferred()
    return 0


cdef void release_owned(df_block* block) noexcept nogil:
    if df_holds_gil():
        drop_reference(<PyObject*>block.context)
        free_foreign(block)
        return
    # The next block_owned_by() drops the owner, which bounds the backlog. The main thread is
    # asked too, in case there is no next. Once Python is shutting down, the owner is left alone.
    atomic_fetch_add(&deferred_count, 1)
    df_block_stack_push(&deferred, block)
    if Py_IsInitialized() and not atomic_exchange(&drop_requested, 1):
        if Py_AddPendingCall(drop_on_request, NULL) != 0:
            atomic_exchange(&drop_requested, 0)


cdef df_block* block_owned_by(object owner, void* data, size_t size) except NULL:
    drop_deferred()
    cdef df_block* block = <df_block*>malloc(sizeof(df_block))
    if block == NULL:
        raise MemoryError
    Py_INCREF(owner)
    df_block_init(block, data, size, release_owned, <PyObject*>owner)
    atomic_fetch_add(&foreign_count, 1)
    return block


cdef df_block* block_of_buffer(object buffer, bint* readonly) except NULL:
    export = PyMemoryView_FromObject(buffer)
    cdef Py_buffer* view = PyMemoryView_GET_BUFFER(export)
    if not PyBuffer_IsContiguous(view, b"C"):
        raise BufferError("the buffer is not contiguous; copy it first, with bytes(buffer)")
    readonly[0] = view.readonly
    return block_owned_by(export, view.buf, view.len)


cdef df_block* block_alloc_sendable(size_t size, size_t align) except NULL:
    cdef df_block* block
    cdef bint readonly
    align = max(align, <size_t>64)
    allocator = hooks["allocator"] if atomic_load(&has_allocator) else None
    memory = None if allocator is None else allocator(size, align)
    if memory is None:
        block = block_alloc(size, align)
        if block == NULL:
            raise MemoryError(f"cannot allocate {size} bytes")
        return block
    block = block_of_buffer(memory, &readonly)
    if readonly or block.size < size or (size and <uintptr_t>block.data % align):
        df_block_release(block)
        raise BufferError(
            f"the allocator {allocator!r} must give {size} writable bytes aligned to {align}"
        )
    return block


cdef void copy_memory(void* to, const void* source, size_t size) noexcept:
    if size >= LONG_COPY:
        with nogil:
            memcpy(to, source, size)
    elif size:
        memcpy(to, source, size)


cdef extern from "Python.h":
    Py_ssize_t PyNumber_AsSsize_t(object number, void* overflow_error) except? -1


cdef size_t checked_alignment(object align) except 0:
    cdef Py_ssize_t size = PyNumber_AsSsize_t(align, NULL)  # clips a huge one
    if not 32 <= size <= 1024 or size & (size - 1):
        raise DfException(f"align must be a power of two from 32 to 1024, not {align}")
    return size


@cython.final
cdef class Block:
    """Exports bytes of counted memory through the buffer protocol."""

    @property
    def address(self):
        return <uintptr_t>self.data

    def __getbuffer__(self, Py_buffer* view, int flags):
        PyBuffer_FillInfo(view, self, self.data, self.size, self.readonly, flags)

    def __dealloc__(self):
        df_block_release(self.block)


cdef object view_bytes(df_block* block, void* data, size_t size, bint readonly):
    cdef Block exporter = Block.__new__(Block)
    exporter.block = df_block_retain(block)
    exporter.data = data
    exporter.size = size
    exporter.readonly = readonly
    return PyMemoryView_FromObject(exporter)


def alloc_bytes(size, align=64):
    """A writable memoryview of `size` uninitialised bytes, from where `alloc_tensor` gets them."""
    if not 0 <= index(size) < 2**63:
        raise DfException(f"size must be from 0 to 2**63 - 1 bytes, not {size}")
    cdef df_block* block = block_alloc_sendable(size, checked_alignment(align))
    try:
        return view_bytes(block, block.data, size, False)
    finally:
        df_block_release(block)


def set_allocator(allocator):
    """Have `alloc_tensor` call `allocator(nbytes, align)` first. Returns the previous allocator.

    It gives a writable buffer, which is kept for as long as the memory is in use, or None to
    leave the request to the pool. Setting None removes it.
    """
    with cython.critical_section(hooks):
        previous = hooks["allocator"]
        hooks["allocator"] = allocator
        atomic_exchange(&has_allocator, allocator is not None)
    return previous


def live_blocks():
    """How many blocks are in use, pooled or wrapped. For finding leaks."""
    drop_deferred()
    lock_pool()
    cdef size_t pooled = pool.live
    unlock_pool()
    return pooled + atomic_load(&foreign_count)


def pooled_bytes():
    """How much idle memory the pool keeps for reuse."""
    lock_pool()
    cdef size_t kept = pool.kept
    unlock_pool()
    return kept


def trim_pool():
    """Give the pool's idle memory back to the system."""
    with nogil:
        df_pool_trim(&pool)
