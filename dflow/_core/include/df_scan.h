/* Reads an array of any strides in C order, as contiguous and aligned stretches. */
#ifndef DF_SCAN_H
#define DF_SCAN_H

#include <stdbool.h>
#include <string.h>

#include "df_kernel_types.h"

/* Elements in one stretch: small enough that its scratch copies stay in the first cache. */
#define DF_STRETCH 1024

typedef struct {
    const char *data;
    size_t itemsize;
    size_t count; /* of elements in the array */
    bool aligned;
    int ndim; /* after merging; axis 0 is the innermost */
    intptr_t position; /* of the next element, in bytes from `data` */
    intptr_t shape[DF_KERNEL_MAX_DIMS], strides[DF_KERNEL_MAX_DIMS], index[DF_KERNEL_MAX_DIMS];
} df_scan;

static inline df_kernel_status df_scan_open(df_scan *r, const df_kernel_array *array) {
    r->itemsize = df_kernel_itemsize(array->type);
    if (!r->itemsize) return DF_KERNEL_BAD_TYPE;
    if (array->ndim < 0 || array->ndim > DF_KERNEL_MAX_DIMS) return DF_KERNEL_BAD_SHAPE;
    r->data = array->data;
    r->count = 1;
    r->position = 0;
    r->ndim = 1;
    r->shape[0] = 1;
    r->strides[0] = (intptr_t)r->itemsize;
    r->index[0] = 0;
    uintptr_t address_bits = (uintptr_t)array->data;
    for (int axis = array->ndim - 1; axis >= 0; axis--) {
        intptr_t size = array->shape[axis];
        intptr_t stride = array->strides ? array->strides[axis] : (intptr_t)(r->count * r->itemsize);
        if (size < 0) return DF_KERNEL_BAD_SHAPE;
        r->count *= (size_t)size;
        if (size == 1) continue;
        address_bits |= (uintptr_t)stride;
        int last = r->ndim - 1;
        if (r->shape[last] * r->strides[last] == stride) {
            r->shape[last] *= size;
            continue;
        }
        if (r->shape[last] != 1) last = r->ndim++;
        r->shape[last] = size;
        r->strides[last] = stride;
        r->index[last] = 0;
    }
    r->aligned = address_bits % r->itemsize == 0;
    return DF_KERNEL_OK;
}

/* Whether the whole array can be read in place, with no scratch buffer. */
static inline bool df_scan_is_flat(const df_scan *r) {
    return r->ndim == 1 && r->aligned && r->strides[0] == (intptr_t)r->itemsize;
}

/* Move past n elements, which lie within the innermost axis. */
static inline void df_scan_skip(df_scan *r, size_t n) {
    r->index[0] += (intptr_t)n;
    r->position += (intptr_t)n * r->strides[0];
    for (int axis = 0; axis + 1 < r->ndim && r->index[axis] == r->shape[axis]; axis++) {
        r->position += r->strides[axis + 1] - r->shape[axis] * r->strides[axis];
        r->index[axis] = 0;
        r->index[axis + 1]++;
    }
}

static inline void df_gather(char *to, const char *from, size_t n, intptr_t stride, size_t size) {
    for (size_t i = 0; i < n; i++) memcpy(to + i * size, from + (intptr_t)i * stride, size);
}

/* The next n elements: in place if they are laid out so, else copied into `scratch`. */
static inline const void *df_scan_next(df_scan *r, size_t n, void *scratch) {
    const intptr_t stride = r->strides[0];
    const bool dense = stride == (intptr_t)r->itemsize;
    for (size_t done = 0; done < n;) {
        const char *from = r->data + r->position;
        char *to = (char *)scratch + done * r->itemsize;
        size_t left = (size_t)(r->shape[0] - r->index[0]), take = left < n - done ? left : n - done;
        df_scan_skip(r, take);
        if (take == n && dense && r->aligned) return from;
        if (dense) memcpy(to, from, take * r->itemsize);
        else if (r->itemsize == 1) df_gather(to, from, take, stride, 1);
        else if (r->itemsize == 2) df_gather(to, from, take, stride, 2);
        else if (r->itemsize == 4) df_gather(to, from, take, stride, 4);
        else df_gather(to, from, take, stride, 8);
        done += take;
    }
    return scratch;
}

#endif
