# What other extensions may use, from the bottom up.

include "trace.pxd"
include "gil.pxd"
include "hook.pxd"
