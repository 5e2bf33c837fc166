/* Runs the same random cases on each kernel path, and prints a digest of each path's results.
 * Every buffer is allocated at its exact size, so that a sanitizer sees a step past its end. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "df_kernels.h"

static uint64_t state, digest;

static uint32_t below(uint64_t limit) {
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((state >> 32) % limit);
}

static void absorb(df_kernel_status status, const void *data, size_t size) {
    if (status) {
        fprintf(stderr, "%s\n", df_kernel_message(status));
        exit(1);
    }
    for (size_t i = 0; i < size; i++) digest = (digest ^ ((const uint8_t *)data)[i]) * 1099511628211u;
}

static void *noise(size_t size) {
    uint8_t *bytes = malloc(size);
    for (size_t i = 0; i < size; i++) bytes[i] = (uint8_t)below(256);
    return bytes;
}

static void one_case(const df_loops *loops) {
    static const int types[] = {DF_KERNEL_INT8,   DF_KERNEL_UINT8, DF_KERNEL_INT16,
                                DF_KERNEL_UINT16, DF_KERNEL_INT32, DF_KERNEL_UINT32};
    intptr_t shape[3];
    shape[0] = 1 + below(4);
    shape[1] = 1 + below(150);
    shape[2] = 1 + below(5);
    const size_t n = (size_t)(shape[0] * shape[1] * shape[2]);
    const int type = types[below(6)];
    const size_t itemsize = df_kernel_itemsize(type);

    float scales[150], means[150];
    int32_t offsets[150];
    const bool any_offsets = below(5) == 0;
    for (int i = 0; i < 150; i++) {
        scales[i] = (float)(1 + below(40)) / 8;
        means[i] = (float)below(2550) / 10;
        offsets[i] = any_offsets ? (int32_t)below(1ull << 32) : (int32_t)below(512) - 256;
    }
    df_kernel_encoding encoding = {.scales = scales, .offsets = offsets};
    encoding.axis = (int)below(4) - 1;
    encoding.channels = encoding.axis < 0 ? 1 : (size_t)shape[encoding.axis];
    encoding.bits = below(2) ? 0 : 1 + (int)below(8 * itemsize);
    encoding.zero_high_bits = (int)below(2);

    /* Half are any bits at all, NaN among them. The others are sixteenths, which make ties. */
    float *floats = noise(4 * n), *reals = malloc(4 * n);
    for (size_t i = 0; i < n; i++)
        if (below(2)) floats[i] = ((float)below(8000) - 4000) / 16;
    void *stored = noise(itemsize * n), *halves = noise(2 * n), *pixels = noise(n);

    df_kernel_array in = {stored, type, 3, shape, NULL};
    absorb(df_dequantize(loops, &in, &encoding, reals), reals, 4 * n);
    in = (df_kernel_array){halves, DF_KERNEL_FLOAT16, 3, shape, NULL};
    absorb(df_cast(loops, &in, reals, DF_KERNEL_FLOAT32), reals, 4 * n);
    in = (df_kernel_array){pixels, DF_KERNEL_UINT8, 3, shape, NULL};
    absorb(df_normalize_image(loops, &in, means, scales, (size_t)shape[2], reals), reals, 4 * n);
    in = (df_kernel_array){floats, DF_KERNEL_FLOAT32, 3, shape, NULL};
    absorb(df_quantize(loops, &in, &encoding, stored, type), stored, itemsize * n);
    absorb(df_cast(loops, &in, stored, type), stored, itemsize * n);
    absorb(df_cast(loops, &in, halves, DF_KERNEL_FLOAT16), halves, 2 * n);
    free(floats), free(reals), free(stored), free(halves), free(pixels);
}

int main(void) {
    const df_loops *paths[DF_MAX_PATHS];
    for (int path = 0, count = df_kernel_paths(paths); path < count; path++) {
        state = digest = 1;
        for (int i = 0; i < 600; i++) one_case(paths[path]);
        printf("%s %016" PRIx64 "\n", paths[path]->name, digest);
    }
    return 0;
}
