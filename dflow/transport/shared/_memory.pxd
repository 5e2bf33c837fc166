# What other extensions may use of the shared memory.

cimport cython
from libc.stdint cimport uint64_t

from dflow._core.park cimport df_mutex

# arena.pxi: slots of one shared file, as one process sees them. None of it needs the GIL.

cdef enum:
    SIZE_CLASSES = 256

cdef struct Place:  # where a slot is in the file; the same in every process
    uint64_t offset  # also the slot's name
    uint64_t capacity
    uint64_t segment_offset
    uint64_t segment_size

cdef struct Slot:
    Arena* arena
    char* data
    Place place
    size_t refs
    Slot* next  # in one of the arena's lists
    uint64_t forks  # how many the process had made when the slot was taken
    int size_class
    bint returning  # in the arena's `returning` list

cdef struct Segment:  # a mapped range of the file
    Segment* next
    char* data
    uint64_t offset
    uint64_t size
    uint64_t used

cdef struct Arena:
    df_mutex file_lock  # guards `fd`, `segments` and `file_end`; taken before `lock`
    int fd  # -1 once closed
    Segment* segments
    uint64_t file_end

    df_mutex lock  # guards the rest, and the slots; never held over a system call
    int pid
    bint borrows  # true in a worker, whose slots are the parent's
    bint closed
    size_t users  # slots in use, and one for the opener
    Slot** slots  # by address
    size_t slot_count
    size_t slot_room
    Slot* warm[SIZE_CLASSES]  # free, with their pages
    Slot* cold[SIZE_CLASSES]  # free, without
    Slot* inherited  # free here, but a forked child may be reading them
    Slot* returning  # borrowed, and unused at some time since the last arena_take_returned
    uint64_t limit
    uint64_t committed
    uint64_t warm_bytes


# Takes over `fd`. Gives NULL without memory. Call arena_close, then arena_forget; the arena lives
# until its last slot is released too.
cdef Arena* arena_open(int fd, uint64_t limit, bint borrows) noexcept nogil
cdef void arena_close(Arena* arena) noexcept nogil
cdef void arena_forget(Arena* arena) noexcept nogil
cdef bint arena_is_ours(Arena* arena) noexcept nogil  # false in a forked child

# Each of these gives a reference for the caller to release, or NULL.
cdef Slot* arena_reuse(Arena* arena, size_t size) noexcept nogil  # quick
cdef Slot* arena_commit(Arena* arena, size_t size) noexcept nogil  # slow: release the GIL
cdef Slot* arena_borrow(Arena* arena, const Place* place) noexcept nogil
cdef Slot* arena_find(Arena* arena, const char* data, size_t size) noexcept nogil

cdef void slot_retain(Slot* slot) noexcept nogil
cdef void slot_release(Slot* slot) noexcept nogil  # any thread
cdef bint slot_in_use(Slot* slot) noexcept nogil

# Forgets one borrowed slot that is no longer used, and gives its offset. False if there is none.
cdef bint arena_take_returned(Arena* arena, uint64_t* offset) noexcept nogil
cdef void arena_reclaim_inherited(Arena* arena) noexcept nogil  # once no forked child is left
cdef void arena_make_private(Arena* arena) noexcept nogil  # in a forked child


# pool.pxi

@cython.final
cdef class Pool:
    cdef Arena* arena
    cdef object before_growing

    # A reference to a slot of `size` bytes or more, or NULL if shared memory has run out.
    cdef Slot* allocate(self, size_t size) except? NULL


@cython.final
cdef class Lease:
    cdef Slot* slot  # one reference; NULL if `data` is private memory, and owned
    cdef char* data
    cdef size_t size


# Takes over the reference to `slot`, even if it fails.
cdef Lease new_lease(Slot* slot, char* data, size_t size)
cdef Lease private_lease(size_t size)
