# What other extensions may use, from the bottom up.

include "park.pxd"
include "ticks.pxd"
include "atomics.pxd"
include "checks.pxd"
include "lists.pxd"
include "spares.pxd"
include "deadlines.pxd"
include "forks.pxd"
include "interrupts.pxd"
