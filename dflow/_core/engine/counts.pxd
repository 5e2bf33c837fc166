# A stream's share of the graph's counters. All of it needs Core.lock.

from libc.stdint cimport int64_t

cdef void keep_counts(Core* core, Stream* stream) noexcept nogil


cdef inline Counts* counts_of(Stage stage, Stream* stream) noexcept nogil:
    return &stage.core.ledger.uncounted if stream.counts == NULL else &stream.counts[stage.index]


cdef inline void count_dropped(Stage stage, Stream* stream) noexcept nogil:
    stage.dropped += 1
    counts_of(stage, stream).dropped += 1


cdef inline void count_unmatched(Stage stage, Stream* stream) noexcept nogil:
    stage.unmatched += 1
    counts_of(stage, stream).unmatched += 1


cdef inline void count_failed(Stage stage, Stream* stream) noexcept nogil:
    stage.failed += 1
    counts_of(stage, stream).failed += 1


cdef inline void count_depth(Stage stage, Stream* stream, int64_t queued) noexcept nogil:
    stage.max_queued = max(stage.max_queued, queued)
    if stream.counts != NULL and stream.counts[stage.index].max_queued < queued:
        stream.counts[stage.index].max_queued = queued
