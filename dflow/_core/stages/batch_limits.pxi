# How large a batch may be, and how a model's measured times set that.
#
# A batch's cost is its count times its longest length. Its time is taken to be
# `fixed + each * cost`, so `fixed / each` is what one more call is worth in padding. That overhead
# decides where sorted items are cut, and past what cost a larger batch only adds memory and delay.

from libc.math cimport INFINITY
from libc.stdint cimport int64_t


cdef enum:
    FIRST_MOST_COST = 1024  # of a padded batch, until one has been timed
    OVERHEADS = 40  # in a batch of the most cost, so a larger one could gain a fortieth
    ROUND_BATCHES = 48  # sorting more would save little padding, and keep more results waiting
    BRIEF_NS = 20000000  # a batch that takes less is never too large
    LEAST_FIXED_NS = 200000  # a call costs the rest of the graph something too
    WORTH_TUNING_NS = 1000000
    MEMORY = 200  # batches
    TRIAL_SHARE = 100  # single runs that are made only to be timed take this part of the time


cdef struct Limits:
    int64_t size
    double cost, padding
    double overhead  # INFINITY unless it has been measured
    bint is_learnt


cdef inline bint is_affordable(Limits* limits, int64_t count, int64_t longest) noexcept nogil:
    """A learnt limit allows a pair, whose time may show that it was wrong."""
    return count <= 1 + limits.is_learnt or count * max(longest, 1) <= limits.cost


cdef inline bint is_round_enough(Limits* limits, int64_t count, int64_t total) noexcept nogil:
    return limits.is_learnt and count >= limits.size and total >= ROUND_BATCHES * limits.cost


cdef inline bint is_dense(
    Limits* limits, int64_t count, int64_t longest, int64_t total
) noexcept nogil:
    return count * longest - total <= limits.padding * count * longest


cdef inline bint are_far_apart(Limits* a, Limits* b) noexcept nogil:
    return (
        max(a.cost, b.cost) > 1.5 * min(a.cost, b.cost)
        or max(a.overhead, b.overhead) > 2 * min(a.overhead, b.overhead)
    )


# A least-squares fit of the relative error, which a run that was held up can barely move. With
# u = 1 / time and v = cost / time, it solves fixed * u + each * v = 1.
cdef struct Timings:
    double uu, uv, vv, u, v  # sums, in which old batches fade
    int64_t slow_batches
    double since_single_ns  # the time of those since the last single run
    double single_ns  # what that took
    int64_t trials


cdef void add_timing(Timings* sums, int64_t count, double cost, double ns) noexcept nogil:
    cdef double u = 1 / ns, v = cost / ns, kept = 1 - 1.0 / MEMORY
    sums.uu, sums.vv = kept * sums.uu + u * u, kept * sums.vv + v * v
    sums.uv = kept * sums.uv + u * v
    sums.u, sums.v = kept * sums.u + u, kept * sums.v + v
    if count == 1:
        sums.trials += wants_trial(sums)
        sums.since_single_ns, sums.single_ns = 0, ns
    elif ns >= WORTH_TUNING_NS:
        sums.slow_batches += 1
        sums.since_single_ns += ns
    else:
        sums.since_single_ns = 0


cdef inline bint wants_trial(Timings* sums) noexcept nogil:
    """Batches of one cost cannot tell `fixed` from `each`, so now and then an item runs alone."""
    cdef double share = min(2 << min(sums.trials, 8), <int64_t>TRIAL_SHARE)
    return sums.slow_batches > 2 and sums.since_single_ns >= max(share * sums.single_ns, BRIEF_NS)


cdef void learn_limits(Limits* limits, Timings* sums) noexcept nogil:
    cdef double spread = sums.uu * sums.vv - sums.uv * sums.uv, fixed, each
    if sums.slow_batches < 2 or spread < 0.05 * sums.uu * sums.vv:
        if limits.overhead == INFINITY:  # it is at least that quick
            limits.cost = max(limits.cost, BRIEF_NS * sums.vv / sums.v)
        return
    fixed = (sums.u * sums.vv - sums.v * sums.uv) / spread
    each = (sums.v * sums.uu - sums.u * sums.uv) / spread
    each = max(each, 1e-3 * sums.v / sums.vv)  # noise may have made it negative
    limits.overhead = max(fixed, LEAST_FIXED_NS) / each
    # It grows by steps, since a library keeps the memory that its largest batch has needed.
    limits.cost = min(max(OVERHEADS * limits.overhead, BRIEF_NS / each), 2 * limits.cost)
