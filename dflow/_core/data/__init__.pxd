# What other extensions may use, from the bottom up.

include "buffer.pxd"
include "arrays.pxd"
include "strings.pxd"
include "dlpack.pxd"
include "convert.pxd"
include "tensor.pxd"
include "message.pxd"
include "layout.pxd"
include "native_msg.pxd"
include "ring.pxd"
