/* What the array kernels take and give. The kernels themselves are in df_kernels.h. */
#ifndef DF_KERNEL_TYPES_H
#define DF_KERNEL_TYPES_H

#include <stddef.h>
#include <stdint.h>

#define DF_KERNEL_MAX_DIMS 64

/* Element types, numbered like dflow's DT_* data types. */
typedef enum {
    DF_KERNEL_FLOAT32 = 0,
    DF_KERNEL_FLOAT16 = 1,
    DF_KERNEL_INT8 = 2,
    DF_KERNEL_INT32 = 3,
    DF_KERNEL_UINT8 = 4,
    DF_KERNEL_INT16 = 6,
    DF_KERNEL_UINT16 = 7,
    DF_KERNEL_UINT32 = 8,
    DF_KERNEL_INT64 = 9,
    DF_KERNEL_UINT64 = 10,
    DF_KERNEL_FLOAT64 = 11,
    DF_KERNEL_BOOL = 12,
    DF_KERNEL_BFLOAT16 = 27,
} df_kernel_type;

/* After any result but DF_KERNEL_OK the output is untouched. */
typedef enum {
    DF_KERNEL_OK = 0,
    DF_KERNEL_BAD_TYPE,
    DF_KERNEL_BAD_SHAPE,
    DF_KERNEL_BAD_AXIS,
    DF_KERNEL_BAD_CHANNELS,
    DF_KERNEL_BAD_BLOCKS,
    DF_KERNEL_BAD_SCALE,
    DF_KERNEL_BAD_BITS,
} df_kernel_status;

/* A borrowed input array in native byte order. It need not be aligned. */
typedef struct {
    const void *data;
    int type;
    int ndim;
    const intptr_t *shape;
    const intptr_t *strides; /* in bytes, of any sign; NULL for C order */
} df_kernel_array;

/* Any of the five encodings, borrowed: real = (q + offset) * scale * block_scale. */
typedef struct {
    const float *scales;          /* one for each channel */
    const int32_t *offsets;       /* one for each channel */
    const uint16_t *block_scales; /* channels * blocks multipliers, or NULL */
    size_t channels;              /* 1 if per tensor */
    size_t blocks;                /* equal parts of a channel's elements, taken in C order */
    int axis;                     /* the channels' axis; -1 if per tensor */
    int bits;                     /* the low bits of an element that count; 0 for all */
    int zero_high_bits;           /* store the other bits as zeros, not as copies of the sign */
} df_kernel_encoding;

static inline size_t df_kernel_itemsize(int type) {
    switch (type) {
    case DF_KERNEL_BOOL: case DF_KERNEL_INT8: case DF_KERNEL_UINT8:
        return 1;
    case DF_KERNEL_INT16: case DF_KERNEL_UINT16: case DF_KERNEL_FLOAT16: case DF_KERNEL_BFLOAT16:
        return 2;
    case DF_KERNEL_INT32: case DF_KERNEL_UINT32: case DF_KERNEL_FLOAT32:
        return 4;
    case DF_KERNEL_INT64: case DF_KERNEL_UINT64: case DF_KERNEL_FLOAT64:
        return 8;
    default:
        return 0;
    }
}

static inline const char *df_kernel_message(df_kernel_status status) {
    switch (status) {
    case DF_KERNEL_OK: return "no error";
    case DF_KERNEL_BAD_TYPE: return "the kernel does not take this data type";
    case DF_KERNEL_BAD_SHAPE: return "the kernel does not take an array of this shape";
    case DF_KERNEL_BAD_AXIS: return "the encoding's axis is not an axis of the array";
    case DF_KERNEL_BAD_CHANNELS: return "the number of parameters is not the number of channels";
    case DF_KERNEL_BAD_BLOCKS: return "a channel's elements do not divide into equal blocks";
    case DF_KERNEL_BAD_SCALE: return "a scale or deviation is zero, negative or not finite";
    case DF_KERNEL_BAD_BITS: return "the bit width does not fit the data type";
    }
    return "unknown status";
}

#endif
