# What other extensions may use, from the bottom up.

include "entrance.pxd"
include "calls.pxd"
include "feed.pxd"
