"""What the rest asks of the machine: clocks, locks, lists, spare records and checks."""

__all__ = ["Deadline", "Origin"]

include "deadlines.pxi"
include "forks.pxi"
include "interrupts.pxi"
