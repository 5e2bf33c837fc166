"""Array kernels, on the best vector path that this CPU has.

The Python functions take an ndarray of any strides, release the GIL, and fill `out`: a writable
C-contiguous array that shares no memory with the input.
"""

cimport cython
cimport numpy as cnp

import numpy as np

from dflow.dtypes import (
    AxisScaleOffset,
    BlockwiseExpansion,
    BwAxisScaleOffset,
    BwScaleOffset,
    DType,
    ScaleOffset,
)

__all__ = ["PackedEncoding", "cast", "dequantize", "normalize_image", "quantize"]

cnp.import_array()


cdef extern from "df_kernels.h" nogil:
    """
    static const df_loops *_Atomic df_chosen_loops;
    """
    enum:
        DF_MAX_PATHS
        DF_MAX_IMAGE_CHANNELS

    ctypedef struct df_loops:
        const char* name

    const df_loops* chosen "df_chosen_loops"

    int df_kernel_paths(const df_loops** paths)
    df_kernel_status df_quantize(
        const df_loops*, const df_kernel_array*, const df_kernel_encoding*, void*, int
    )
    df_kernel_status df_dequantize(
        const df_loops*, const df_kernel_array*, const df_kernel_encoding*, float*
    )
    df_kernel_status df_normalize_image(
        const df_loops*, const df_kernel_array*, const float*, const float*, size_t, float*
    )
    df_kernel_status df_cast(const df_loops*, const df_kernel_array*, void*, int)


cdef const df_loops* paths[DF_MAX_PATHS]
cdef int path_count = df_kernel_paths(paths)
chosen = paths[path_count - 1]


def _paths():
    """The names of the paths that this CPU can run, the portable one first and the best last."""
    return [paths[i].name.decode() for i in range(path_count)]


def _use_path(str name not None):
    """Send all later calls through one path, for tests. Returns the name of the one before."""
    global chosen
    before = chosen.name.decode()
    cdef Py_ssize_t index = _paths().index(name)
    chosen = paths[index]
    return before


cdef df_kernel_status run_quantize(
    const df_kernel_array* source, const df_kernel_encoding* encoding, void* out, int type
) noexcept nogil:
    return df_quantize(chosen, source, encoding, out, type)


cdef df_kernel_status run_dequantize(
    const df_kernel_array* source, const df_kernel_encoding* encoding, float* out
) noexcept nogil:
    return df_dequantize(chosen, source, encoding, out)


cdef df_kernel_status run_normalize_image(
    const df_kernel_array* source, const float* mean, const float* std, size_t channels, float* out
) noexcept nogil:
    return df_normalize_image(chosen, source, mean, std, channels, out)


cdef df_kernel_status run_cast(const df_kernel_array* source, void* out, int type) noexcept nogil:
    return df_cast(chosen, source, out, type)


@cython.final
cdef class PackedEncoding:
    """An encoding as the kernels read it, for quantized values of one dtype."""

    def __cinit__(self, encoding, dtype):
        if isinstance(encoding, (ScaleOffset, BwScaleOffset)):
            scales, offsets, self.c.axis = [encoding.scale], [encoding.offset], -1
        elif isinstance(encoding, (AxisScaleOffset, BwAxisScaleOffset, BlockwiseExpansion)):
            scales, offsets, self.c.axis = encoding.scales, encoding.offsets, encoding.axis
        else:
            raise TypeError(f"expected an encoding such as ScaleOffset, not {encoding!r}")
        self.scales = np.array(scales, np.float32)
        self.offsets = np.array(offsets, np.int32)
        self.c.scales = <const float*>cnp.PyArray_DATA(self.scales)
        self.c.offsets = <const int32_t*>cnp.PyArray_DATA(self.offsets)
        self.c.channels = len(scales)

        if isinstance(encoding, (BwScaleOffset, BwAxisScaleOffset)):
            self.c.bits = encoding.bitwidth
            self.c.zero_high_bits = True
        elif isinstance(encoding, BlockwiseExpansion):
            # A value times its block's multiplier has to fit the element.
            self.c.bits = 8 * np.dtype(dtype).itemsize - encoding.block_scale_bitwidth
            if self.c.bits < 1:
                raise ValueError(
                    f"block scales of {encoding.block_scale_bitwidth} bits leave no bits of "
                    f"{np.dtype(dtype)} for the values; use a wider type"
                )
            self.block_scales = np.array(encoding.block_scales, np.uint16)
            self.c.block_scales = <const uint16_t*>cnp.PyArray_DATA(self.block_scales)
            self.c.blocks = encoding.num_blocks_per_axis


cdef dict type_numbers = {
    np.dtype(code): DType.from_numpy(code).dtype.value for code in "?bBhHiIqQefd"
}


cdef int type_of(cnp.ndarray array) except -1:
    number = type_numbers.get(array.dtype)
    if number is not None:
        return number
    if array.dtype.name == "bfloat16" and cnp.PyArray_ISNOTSWAPPED(array):
        return DType.from_numpy(array.dtype).dtype.value
    raise TypeError(f"expected real numbers in native byte order, not dtype {array.dtype}")


cdef df_kernel_array describe(cnp.ndarray array) except *:
    cdef df_kernel_array source
    source.type = type_of(array)
    source.data = cnp.PyArray_DATA(array)
    source.ndim = cnp.PyArray_NDIM(array)
    source.shape = <const intptr_t*>cnp.PyArray_DIMS(array)
    source.strides = <const intptr_t*>cnp.PyArray_STRIDES(array)
    return source


cdef tuple shape_of(object array):
    return array.shape


cdef void* target(cnp.ndarray out, cnp.ndarray array, tuple shape, dtype=None) except? NULL:
    if shape_of(out) != shape:
        raise ValueError(f"out has shape {shape_of(out)}, expected {shape}")
    if dtype is not None and out.dtype != dtype:
        raise TypeError(f"out has dtype {out.dtype}, expected {np.dtype(dtype)}")
    if not cnp.PyArray_ISCARRAY(out):
        raise ValueError("out must be writable, aligned and C-contiguous")
    if np.may_share_memory(out, array):
        raise ValueError("out must not share memory with the input")
    return cnp.PyArray_DATA(out)


cdef int check(df_kernel_status status) except -1:
    if status != DF_KERNEL_OK:
        kind = TypeError if status == DF_KERNEL_BAD_TYPE else ValueError
        raise kind(df_kernel_message(status).decode())
    return 0


def quantize(cnp.ndarray array not None, encoding, cnp.ndarray out not None):
    """Quantize into `out`, which holds integers of 8, 16 or 32 bits. NaN counts as 0."""
    cdef df_kernel_array source = describe(array)
    cdef PackedEncoding packed = PackedEncoding(encoding, out.dtype)
    cdef void* data = target(out, array, shape_of(array))
    cdef int type = type_of(out)
    with nogil:
        status = run_quantize(&source, &packed.c, data, type)
    check(status)


def dequantize(cnp.ndarray array not None, encoding, cnp.ndarray out not None):
    """Write the real values of quantized integers into `out`, as float32."""
    cdef df_kernel_array source = describe(array)
    cdef PackedEncoding packed = PackedEncoding(encoding, array.dtype)
    cdef void* data = target(out, array, shape_of(array), np.float32)
    with nogil:
        status = run_dequantize(&source, &packed.c, <float*>data)
    check(status)


cdef cnp.ndarray per_channel(str name, values, Py_ssize_t channels):
    given = np.asarray(values, np.float32).reshape(-1)
    if given.size not in (1, channels):
        raise ValueError(f"{name} has {given.size} values, but the image has {channels} channels")
    result = np.empty(channels, np.float32)
    result[:] = given
    return result


def normalize_image(cnp.ndarray image not None, mean, std, cnp.ndarray out not None):
    """Write `(image - mean) / std` into `out`, from uint8 (..., H, W, C) to float32 (..., C, H, W).

    `mean` and `std` are in the units of the pixels: one number, or one for each channel.
    """
    cdef df_kernel_array source = describe(image)
    shape = shape_of(image)
    if image.dtype != np.uint8:
        raise TypeError(f"the image has dtype {image.dtype}, expected uint8")
    if len(shape) < 3 or not 1 <= shape[-1] <= DF_MAX_IMAGE_CHANNELS:
        raise ValueError(
            f"the image has shape {shape}, expected (height, width, channels) with 1 to "
            f"{DF_MAX_IMAGE_CHANNELS} channels; give a grey image a last axis with image[..., None]"
        )
    cdef size_t channels = shape[-1]
    cdef cnp.ndarray means = per_channel("mean", mean, channels)
    cdef cnp.ndarray stds = per_channel("std", std, channels)
    cdef const float* mean_data = <const float*>cnp.PyArray_DATA(means)
    cdef const float* std_data = <const float*>cnp.PyArray_DATA(stds)
    cdef void* data = target(out, image, (*shape[:-3], channels, *shape[-3:-1]), np.float32)
    with nogil:
        status = run_normalize_image(&source, mean_data, std_data, channels, <float*>data)
    check(status)


def cast(cnp.ndarray array not None, cnp.ndarray out not None):
    """Convert into the dtype of `out`, as NumPy does.

    Where NumPy leaves the result open, a float that is out of an integer type's range gives the
    nearest end of it, and NaN gives 0.
    """
    cdef df_kernel_array source = describe(array)
    cdef void* data = target(out, array, shape_of(array))
    cdef int type = type_of(out)
    with nogil:
        status = run_cast(&source, data, type)
    check(status)
