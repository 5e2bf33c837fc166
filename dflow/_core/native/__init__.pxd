# What other extensions may use, from the bottom up.

include "context.pxd"
include "params.pxd"
include "making.pxd"
include "access.pxd"
include "services.pxd"
include "ports.pxd"
include "loaded.pxd"
