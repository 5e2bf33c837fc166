"""The nodes of dflow.ops: the array kernels behind dflow.h, as any user could write them."""

from libc.stdint cimport int32_t, int64_t, intptr_t, uint16_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy

from dflow_node cimport (
    DFLOW_BFLOAT16, DFLOW_FLAG_EOS, DFLOW_FLOAT16, DFLOW_FLOAT32, DFLOW_FLOAT64, DFLOW_MAGIC,
    DFLOW_MAX_RANK, DFLOW_NO_DTYPE, DFLOW_NO_MEMORY, DFLOW_OK, DFLOW_STRING, DFLOW_UINT8,
    DFLOW_VERSION, dflow_context, dflow_emit, dflow_fail, dflow_get_header, dflow_get_param,
    dflow_get_view, dflow_header, dflow_input, dflow_msg, dflow_node, dflow_output, dflow_param,
    dflow_read, dflow_view,
)

from dflow._core.data.kernels cimport (
    DF_KERNEL_OK, PackedEncoding, df_kernel_array, df_kernel_encoding, df_kernel_itemsize,
    df_kernel_message, df_kernel_status, run_cast, run_dequantize, run_normalize_image,
    run_quantize,
)

import numpy as np

__all__ = ["encoding_params"]


cdef extern from "df_kernels.h":
    enum:
        DF_MAX_IMAGE_CHANNELS


cdef struct Settings:
    int32_t dtype  # of the result
    dflow_view mean, std
    df_kernel_encoding encoding
    int block_scale_bits  # what a block's multiplier takes of each element

ctypedef int32_t (*operation)(
    dflow_context*, const Settings*, const dflow_view*, const df_kernel_array*
) noexcept nogil


def encoding_params(encoding):
    """An encoding as the params of the quantizing nodes."""
    cdef PackedEncoding packed = PackedEncoding(encoding, np.int32)
    params = {"scales": packed.scales, "offsets": packed.offsets, "axis": packed.c.axis}
    if packed.block_scales is None:
        return {**params, "bits": packed.c.bits, "zero_high_bits": packed.c.zero_high_bits}
    return {
        **params,
        "block_scales": packed.block_scales,
        "blocks": packed.c.blocks,
        "block_scale_bits": 32 - packed.c.bits,
    }


cdef int64_t integer(dflow_context* context, const char* name) noexcept nogil:
    cdef const dflow_param* param
    return 0 if dflow_get_param(context, name, -1, &param) else param.integer


cdef dflow_view array(dflow_context* context, const char* name) noexcept nogil:
    """With no data if the param is absent."""
    cdef const dflow_param* param
    cdef dflow_view view
    view.data, view.count = NULL, 0
    if dflow_get_param(context, name, -1, &param) == DFLOW_OK:
        dflow_get_view(param.data, &view)
    return view


cdef int32_t init(dflow_context* context, void** state) noexcept nogil:
    cdef Settings* settings = <Settings*>calloc(1, sizeof(Settings))
    if settings == NULL:
        return DFLOW_NO_MEMORY
    cdef dflow_view scales = array(context, b"scales")
    settings.dtype = integer(context, b"dtype")
    settings.mean, settings.std = array(context, b"mean"), array(context, b"std")
    settings.encoding.scales = <const float*>scales.data
    settings.encoding.channels = scales.count
    settings.encoding.offsets = <const int32_t*>array(context, b"offsets").data
    settings.encoding.block_scales = <const uint16_t*>array(context, b"block_scales").data
    settings.encoding.blocks = integer(context, b"blocks")
    settings.encoding.axis = integer(context, b"axis")
    settings.encoding.bits = integer(context, b"bits")
    settings.encoding.zero_high_bits = integer(context, b"zero_high_bits")
    settings.block_scale_bits = integer(context, b"block_scale_bits")
    state[0] = settings
    return DFLOW_OK


cdef void destroy(void* state) noexcept nogil:
    free(state)


cdef inline int32_t apply(operation run, dflow_context* context, void* state) noexcept nogil:
    """Run on a tensor of numbers. An empty end-of-stream message goes past."""
    cdef dflow_msg* msg
    cdef dflow_header header
    cdef dflow_view view
    dflow_input(context, 0, &msg)
    dflow_get_view(msg, &view)
    if view.dtype == DFLOW_NO_DTYPE or view.dtype == DFLOW_STRING:
        dflow_get_header(msg, &header)
        if view.data == NULL and header.flow_flags & DFLOW_FLAG_EOS:
            return dflow_emit(context, 0, msg)
        return dflow_fail(context, b"its input must be an array of numbers")
    cdef df_kernel_array source = df_kernel_array(
        view.data, view.dtype, view.ndim, <const intptr_t*>view.shape, NULL
    )
    return run(context, <const Settings*>state, &view, &source)


cdef inline int32_t check(dflow_context* context, df_kernel_status status) noexcept nogil:
    if status == DF_KERNEL_OK:
        return DFLOW_OK
    return dflow_fail(context, b"%s", df_kernel_message(status))


cdef int32_t normalize(
    dflow_context* context, const Settings* settings, const dflow_view* view,
    const df_kernel_array* source,
) noexcept nogil:
    cdef float mean[DF_MAX_IMAGE_CHANNELS]
    cdef float std[DF_MAX_IMAGE_CHANNELS]
    cdef int64_t shape[DFLOW_MAX_RANK]
    cdef dflow_view checked
    cdef void* out
    cdef int last = view.ndim - 1
    cdef size_t i, channels = view.shape[last] if last >= 2 else 0
    cdef int32_t code = dflow_read(context, 0, DFLOW_UINT8, &checked)
    if code != DFLOW_OK:
        return code
    if not 1 <= channels <= DF_MAX_IMAGE_CHANNELS:
        return dflow_fail(
            context,
            b"the image must have shape (height, width, channels) with 1 to %d channels; give a "
            b"grey image a last axis with image[..., None]",
            <int>DF_MAX_IMAGE_CHANNELS,
        )
    if settings.mean.count not in (1, channels) or settings.std.count not in (1, channels):
        return dflow_fail(
            context, b"mean and std have %zu and %zu values, but the image has %zu channels",
            settings.mean.count, settings.std.count, channels,
        )
    for i in range(channels):
        mean[i] = (<const float*>settings.mean.data)[i % settings.mean.count]
        std[i] = (<const float*>settings.std.data)[i % settings.std.count]
    memcpy(shape, view.shape, view.ndim * sizeof(int64_t))
    shape[last - 2], shape[last - 1], shape[last] = channels, shape[last - 2], shape[last - 1]
    return (
        dflow_output(context, 0, DFLOW_FLOAT32, view.ndim, shape, &out)
        or check(context, run_normalize_image(source, mean, std, channels, <float*>out))
    )


cdef int32_t convert(
    dflow_context* context, const Settings* settings, const dflow_view* view,
    const df_kernel_array* source,
) noexcept nogil:
    cdef void* out
    return (
        dflow_output(context, 0, settings.dtype, view.ndim, view.shape, &out)
        or check(context, run_cast(source, out, settings.dtype))
    )


cdef inline df_kernel_encoding encoding_for(const Settings* settings, int dtype) noexcept nogil:
    cdef df_kernel_encoding encoding = settings.encoding
    if encoding.block_scales != NULL:  # -1 is refused, where 0 would mean every bit
        encoding.bits = 8 * <int>df_kernel_itemsize(dtype) - settings.block_scale_bits or -1
    return encoding


cdef int32_t check_axis(
    dflow_context* context, const df_kernel_encoding* encoding, const dflow_view* view
) noexcept nogil:
    if 0 <= encoding.axis < view.ndim and <size_t>view.shape[encoding.axis] != encoding.channels:
        return dflow_fail(
            context, b"the encoding has %zu scales, but axis %d of the input needs %zu",
            encoding.channels, <int>encoding.axis, <size_t>view.shape[encoding.axis],
        )
    return DFLOW_OK


cdef int32_t encode(
    dflow_context* context, const Settings* settings, const dflow_view* view,
    const df_kernel_array* source,
) noexcept nogil:
    cdef df_kernel_encoding encoding = encoding_for(settings, settings.dtype)
    cdef void* out
    return (
        check_axis(context, &encoding, view)
        or dflow_output(context, 0, settings.dtype, view.ndim, view.shape, &out)
        or check(context, run_quantize(source, &encoding, out, settings.dtype))
    )


cdef int32_t decode(
    dflow_context* context, const Settings* settings, const dflow_view* view,
    const df_kernel_array* source,
) noexcept nogil:
    cdef df_kernel_encoding encoding = encoding_for(settings, view.dtype)
    cdef void* out
    if view.dtype in (DFLOW_FLOAT16, DFLOW_BFLOAT16, DFLOW_FLOAT32, DFLOW_FLOAT64):
        return dflow_fail(context, b"quantized values are integers, but its input holds floats")
    return (
        check_axis(context, &encoding, view)
        or dflow_output(context, 0, DFLOW_FLOAT32, view.ndim, view.shape, &out)
        or check(context, run_dequantize(source, &encoding, <float*>out))
    )


cdef int32_t process_image(dflow_context* context, void* state) noexcept nogil:
    return apply(normalize, context, state)


cdef int32_t process_cast(dflow_context* context, void* state) noexcept nogil:
    return apply(convert, context, state)


cdef int32_t process_quantize(dflow_context* context, void* state) noexcept nogil:
    return apply(encode, context, state)


cdef int32_t process_dequantize(dflow_context* context, void* state) noexcept nogil:
    return apply(decode, context, state)


cdef dflow_node node(int32_t (*process)(dflow_context*, void*) noexcept nogil) noexcept:
    return dflow_node(DFLOW_MAGIC, DFLOW_VERSION, 0, init, process, destroy)


cdef public dflow_node dflow_ops_normalize_image = node(process_image)
cdef public dflow_node dflow_ops_cast = node(process_cast)
cdef public dflow_node dflow_ops_quantize = node(process_quantize)
cdef public dflow_node dflow_ops_dequantize = node(process_dequantize)
