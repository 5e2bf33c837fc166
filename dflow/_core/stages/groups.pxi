# A join's table of one stream's sets that are still missing an input: by key, and in order of age.

from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free
from libc.string cimport memset

from dflow._core.engine cimport Token, scramble
from dflow._core.system cimport (
    Spares, give_spare, list_append, list_insert_after, list_remove, take_spare, zeroed,
)

cdef struct Group


# A group's place in a list other than that by age.
cdef struct Listing:
    Listing* prev
    Listing* next
    Group* group


cdef struct Listings:
    Listing* first
    Listing* last
    int64_t count


cdef struct Group:
    Group* prev  # by age
    Group* next
    Listing in_bucket, by_key
    uint64_t caller, key, label
    int64_t born
    int missing
    Token* marker  # the greatest so far: the set will not run
    Token** tokens  # by port
    bint* seen
    Token* trailer  # a marker with EOS or SEG that must follow it, or NULL


cdef struct Groups:
    Group* first  # the oldest
    Group* last
    int64_t count
    Listings* buckets  # each oldest first
    uint64_t mask
    bint is_sorted  # `by_key` is kept
    Listings by_key
    int ports
    Spares* spares  # of group_size(ports)


cdef inline size_t group_size(int ports) noexcept nogil:
    return sizeof(Group) + ports * (sizeof(Token*) + sizeof(bint))


cdef void open_groups(Groups* groups, int ports, bint is_sorted, Spares* spares) noexcept nogil:
    groups.ports, groups.is_sorted, groups.spares = ports, is_sorted, spares
    spread_groups(groups, 4)


cdef void close_groups(Groups* groups) noexcept nogil:
    free(groups.buckets)


cdef inline Listings* bucket_of(
    Groups* groups, uint64_t caller, uint64_t key, uint64_t label
) noexcept nogil:
    return &groups.buckets[(key + scramble(caller ^ label << 32)) & groups.mask]


cdef inline Group* find_group(
    Groups* groups, uint64_t caller, uint64_t key, uint64_t label, int port
) noexcept nogil:
    """The oldest group of this key that lacks the port, or NULL."""
    cdef Listing* listing = bucket_of(groups, caller, key, label).first
    cdef Group* group
    while listing != NULL:
        group = listing.group
        if group.key == key and group.caller == caller and group.label == label:
            if not group.seen[port]:
                return group
        listing = listing.next
    return NULL


cdef Group* add_group(Groups* groups, uint64_t caller, uint64_t key, uint64_t label) noexcept nogil:
    cdef Group* group = <Group*>take_spare(groups.spares)
    memset(group, 0, groups.spares.size)
    group.tokens = <Token**>(group + 1)
    group.seen = <bint*>(group.tokens + groups.ports)
    group.caller, group.key, group.label = caller, key, label
    group.in_bucket.group = group.by_key.group = group
    list_append(groups, group)
    list_append(bucket_of(groups, caller, key, label), &group.in_bucket)
    if groups.is_sorted:
        list_insert_after(&groups.by_key, next_below(&groups.by_key, group), &group.by_key)
    if <uint64_t>groups.count > groups.mask:
        spread_groups(groups, 2 * (groups.mask + 1))
    return group


cdef void remove_group(Groups* groups, Group* group) noexcept nogil:
    list_remove(groups, group)
    list_remove(bucket_of(groups, group.caller, group.key, group.label), &group.in_bucket)
    if groups.is_sorted:
        list_remove(&groups.by_key, &group.by_key)
    give_spare(groups.spares, group)


cdef void spread_groups(Groups* groups, uint64_t buckets) noexcept nogil:
    """Over that many buckets, which is a power of two."""
    cdef Group* group = groups.first
    free(groups.buckets)
    groups.mask = buckets - 1
    groups.buckets = <Listings*>zeroed(buckets * sizeof(Listings))
    while group != NULL:
        list_append(bucket_of(groups, group.caller, group.key, group.label), &group.in_bucket)
        group = group.next


cdef Listing* next_below(Listings* by_key, Group* group) noexcept nogil:
    """A new key is mostly the highest, or else the lowest, so look from both ends."""
    cdef Listing* high = by_key.last
    cdef Listing* low = by_key.first
    while high != NULL and is_above(high.group, group):
        if is_above(low.group, group):
            return low.prev
        high, low = high.prev, low.next
    return high


cdef inline bint is_above(Group* group, Group* other) noexcept nogil:
    return group.key > other.key or (group.key == other.key and group.label > other.label)
