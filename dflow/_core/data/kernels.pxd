cimport cython
from libc.stdint cimport int32_t, intptr_t, uint16_t


cdef extern from "df_kernel_types.h" nogil:
    ctypedef enum df_kernel_status:
        DF_KERNEL_OK
        DF_KERNEL_BAD_TYPE
        DF_KERNEL_BAD_SHAPE
        DF_KERNEL_BAD_AXIS
        DF_KERNEL_BAD_CHANNELS
        DF_KERNEL_BAD_BLOCKS
        DF_KERNEL_BAD_SCALE
        DF_KERNEL_BAD_BITS

    ctypedef struct df_kernel_array:
        const void* data
        int type
        int ndim
        const intptr_t* shape
        const intptr_t* strides

    ctypedef struct df_kernel_encoding:
        const float* scales
        const int32_t* offsets
        const uint16_t* block_scales
        size_t channels
        size_t blocks
        int axis
        int bits
        int zero_high_bits

    size_t df_kernel_itemsize(int type)
    const char* df_kernel_message(df_kernel_status status)


@cython.final
cdef class PackedEncoding:
    cdef df_kernel_encoding c  # points into the arrays below; valid while this object lives
    cdef object scales, offsets, block_scales


# The kernels of df_kernels.h, on the best path that this CPU has.
cdef df_kernel_status run_quantize(
    const df_kernel_array* source, const df_kernel_encoding* encoding, void* out, int type
) noexcept nogil
cdef df_kernel_status run_dequantize(
    const df_kernel_array* source, const df_kernel_encoding* encoding, float* out
) noexcept nogil
cdef df_kernel_status run_normalize_image(
    const df_kernel_array* source, const float* mean, const float* std, size_t channels, float* out
) noexcept nogil
cdef df_kernel_status run_cast(const df_kernel_array* source, void* out, int type) noexcept nogil
