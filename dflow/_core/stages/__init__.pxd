# What other extensions may use, from the bottom up.

include "source.pxd"
include "sided_join.pxd"
