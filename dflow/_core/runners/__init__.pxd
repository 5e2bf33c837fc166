# What other extensions may use, from the bottom up.

include "values.pxd"
include "weights.pxd"
include "base.pxd"
include "stacking.pxd"
