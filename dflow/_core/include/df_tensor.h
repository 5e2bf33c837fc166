/* A C-contiguous tensor in native byte order, as plain data that needs no Python. */
#ifndef DF_TENSOR_H
#define DF_TENSOR_H

#include <stdbool.h>
#include <stdint.h>

#include "df_block.h"

#define DF_MAX_RANK 32
#define DF_STRING_HEADER 16

/* The numbers of dflow.dtypes.DataType. */
enum {
    DF_TYPE_FLOAT = 0,
    DF_TYPE_FLOAT16 = 1,
    DF_TYPE_INT8 = 2,
    DF_TYPE_INT32 = 3,
    DF_TYPE_UINT8 = 4,
    DF_TYPE_INT16 = 6,
    DF_TYPE_UINT16 = 7,
    DF_TYPE_UINT32 = 8,
    DF_TYPE_INT64 = 9,
    DF_TYPE_UINT64 = 10,
    DF_TYPE_DOUBLE = 11,
    DF_TYPE_BOOL = 12,
    DF_TYPE_STRING = 13,
    DF_TYPE_BF16 = 27,
    DF_TYPE_END
};

typedef struct {
    df_block *block; /* one reference, owned; keeps `data` alive */
    void *data;
    size_t nbytes;
    int32_t dtype;
    int32_t ndim;
    bool readonly;
    bool binary; /* strings only: the items are bytes, not text */
    int64_t shape[DF_MAX_RANK];
} df_tensor;

/* Bytes per element; 0 for strings, and -1 for a number that is no type. */
static inline int df_type_size(int dtype) {
    switch (dtype) {
    case DF_TYPE_STRING: return 0;
    case DF_TYPE_INT8: case DF_TYPE_UINT8: case DF_TYPE_BOOL: return 1;
    case DF_TYPE_INT16: case DF_TYPE_UINT16: case DF_TYPE_FLOAT16: case DF_TYPE_BF16: return 2;
    case DF_TYPE_INT32: case DF_TYPE_UINT32: case DF_TYPE_FLOAT: return 4;
    case DF_TYPE_INT64: case DF_TYPE_UINT64: case DF_TYPE_DOUBLE: return 8;
    default: return -1;
    }
}

/* The number of elements, or -1 if a dimension is negative or the size in bytes overflows. As in
 * NumPy, a dimension of 0 does not excuse the others: the strides must fit too. */
static inline int64_t df_tensor_count(const df_tensor *t) {
    int64_t bytes = t->dtype == DF_TYPE_STRING ? DF_STRING_HEADER + 1 : df_type_size(t->dtype);
    int64_t count = 1;
    for (int axis = 0; axis < t->ndim; axis++) {
        int64_t size = t->shape[axis];
        if (size < 0 || __builtin_mul_overflow(bytes, size ? size : 1, &bytes)) return -1;
        count *= size;
    }
    return count;
}

/* `to` takes over the reference of `from`, which must not be released afterwards. */
static inline void df_tensor_move(df_tensor *to, const df_tensor *from) {
    to->block = from->block;
    to->data = from->data;
    to->nbytes = from->nbytes;
    to->dtype = from->dtype;
    to->ndim = from->ndim;
    to->readonly = from->readonly;
    to->binary = from->binary;
    for (int axis = 0; axis < from->ndim; axis++) to->shape[axis] = from->shape[axis];
}

/* `to` gets a reference of its own to the same memory. */
static inline void df_tensor_share(df_tensor *to, const df_tensor *from) {
    df_tensor_move(to, from);
    df_block_retain(to->block);
}

/* Safe to repeat. */
static inline void df_tensor_release(df_tensor *t) {
    df_block *block = t->block;
    t->block = NULL;
    df_block_release(block);
}

#endif
