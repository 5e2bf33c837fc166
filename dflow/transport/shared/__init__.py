"""The shared memory and the ring that lie under both pipes and workers."""
