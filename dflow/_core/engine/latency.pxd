# Counts how long transactions take, from entry to result. It needs Core.lock.
#
# The unit is 2**-30 s. Each doubling from 256 units up has 16 buckets of equal width, and so has
# all that lies below. runtime/report/latency.py reads them.

from libc.stdint cimport int64_t, uint64_t

from dflow._core.system cimport zeroed


cdef extern from * nogil:
    int leading_zeros "__builtin_clzll"(uint64_t value)


cdef inline void record_latency(Core* core, Stream* stream, int64_t ticks) noexcept nogil:
    cdef double time = max(ticks, 0) * core.graph.tick_ns * 1.073741824
    cdef uint64_t units = <int64_t>time
    cdef int shift = 59 - leading_zeros(units | 256)
    cdef int64_t bucket = min(16 * (shift - 4) + <int64_t>(units >> shift), LATENCY_BUCKETS - 1)
    core.latencies.total += time
    core.latencies.counts[bucket] += 1
    if stream.counts != NULL:
        if stream.latencies == NULL:
            stream.latencies = <Latencies*>zeroed(sizeof(Latencies))
        stream.latencies.total += time
        stream.latencies.counts[bucket] += 1
