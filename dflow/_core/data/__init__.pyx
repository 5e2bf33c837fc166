# Inline, the memset that clears each new object is a `rep stos`, which starts slowly.
# distutils: extra_compile_args = -fno-builtin-memset
"""What a graph carries: counted memory, tensors, messages and their layout, and a queue."""

cimport numpy as cnp

__all__ = [
    "Block", "Encoder", "FlowFlag", "FlowInfo", "FlowMsg", "MAX_MESSAGE_SIZE", "MAX_USER_DATA_SIZE",
    "RingQueue", "Tensor", "alloc_bytes", "alloc_tensor", "copy_of", "decode", "encode",
    "live_blocks", "pooled_bytes", "readonly_view", "set_allocator", "trim_pool",
]

cnp.import_array()

include "buffer.pxi"
include "arrays.pxi"
include "strings.pxi"
include "dlpack.pxi"
include "convert.pxi"
include "tensor.pxi"
include "message.pxi"
include "layout.pxi"
include "flow_msg.pxi"
include "native_msg.pxi"
include "ring.pxi"
