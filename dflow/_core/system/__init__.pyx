"""What the rest asks of the machine: clocks, locks, lists, spare records and checks."""

__all__ = ["Deadline", "Origin", "part_from_callers"]

include "deadlines.pxi"
include "forks.pxi"
include "interrupts.pxi"
include "tracebacks.pxi"
