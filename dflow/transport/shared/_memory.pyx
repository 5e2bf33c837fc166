"""Memory that processes share: unnamed files, a ring of bytes, and a pool of regions."""

__all__ = ["RING_BYTES", "ByteRing", "Lease", "Pool", "committed_file"]

include "memfd.pxi"
include "ring.pxi"
include "arena.pxi"
include "pool.pxi"
