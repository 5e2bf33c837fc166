# What other extensions may use, from the bottom up.

include "node.pxd"
include "source.pxd"
include "sink.pxd"
