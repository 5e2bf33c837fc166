/* The kernels' inner loops over contiguous memory, in portable C.
 *
 * These define the results. Each vector path fills in the same table, gives the same bits, and
 * hands the elements that do not fill a vector to the loops here. No loop has a product that
 * feeds a sum, so a compiler that fuses the two cannot change a result.
 */
#ifndef DF_LOOPS_H
#define DF_LOOPS_H

#include <stdbool.h>
#include <string.h>

#include "df_kernel_types.h"

/* How quantized integers are stored, and their parameters for one stretch of elements. */
typedef struct {
    const float *scales;
    const int32_t *offsets;
    size_t step; /* 0: one scale and offset for all elements; 1: one for each */
    int64_t low, high;
    uint32_t mask; /* applied to a value as it is stored */
    int itemsize;
} df_grid;

/* Vector loops clamp in float32, which is exact for 16-bit values and offsets up to this. */
#define DF_VECTOR_OFFSET_LIMIT (1 << 23)

typedef struct {
    const char *name;
    /* A vector path's first two take 8- and 16-bit values and offsets within the limit above. */
    void (*quantize)(const float *in, void *out, size_t n, df_grid grid);
    void (*dequantize)(const void *in, float *out, size_t n, df_grid grid);
    void (*quantize32)(const float *in, void *out, size_t n, df_grid grid);
    void (*dequantize32)(const void *in, float *out, size_t n, df_grid grid);
    /* n packed pixels into planes that lie `plane` floats apart. */
    void (*normalize)(const uint8_t *in, float *out, size_t n, size_t channels, size_t plane,
                      const float *mean, const float *std);
    void (*from_float16)(const uint16_t *in, float *out, size_t n);
    void (*to_float16)(const float *in, uint16_t *out, size_t n);
} df_loops;

static inline df_grid df_grid_after(df_grid grid, size_t n) {
    grid.scales += n * grid.step;
    grid.offsets += n * grid.step;
    return grid;
}

static inline uint32_t df_float_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float df_bits_float(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline void df_portable_quantize(const float *in, void *out, size_t n, df_grid grid) {
    /* Adding this to a small double leaves no fraction bits, so it rounds half to even. */
    const double integers_only = 0x1.8p52;
    for (size_t i = 0; i < n; i++) {
        int64_t offset = grid.offsets[i * grid.step];
        double low = (double)(grid.low + offset), high = (double)(grid.high + offset);
        double steps = in[i] / grid.scales[i * grid.step];
        steps = steps == steps ? steps : 0;
        steps = steps > low ? steps : low;
        steps = steps < high ? steps : high;
        int64_t rounded = (int64_t)((steps + integers_only) - integers_only);
        uint32_t q = (uint32_t)(rounded - offset) & grid.mask;
        if (grid.itemsize == 1) ((uint8_t *)out)[i] = (uint8_t)q;
        else if (grid.itemsize == 2) ((uint16_t *)out)[i] = (uint16_t)q;
        else ((uint32_t *)out)[i] = q;
    }
}

static inline void df_portable_dequantize(const void *in, float *out, size_t n, df_grid grid) {
    for (size_t i = 0; i < n; i++) {
        int64_t stored = grid.itemsize == 1   ? ((const uint8_t *)in)[i]
                         : grid.itemsize == 2 ? ((const uint16_t *)in)[i]
                                              : ((const uint32_t *)in)[i];
        /* The one value in [low, high] that has these low bits. */
        int64_t q = ((stored - grid.low) & (grid.high - grid.low)) + grid.low;
        out[i] = (float)(q + grid.offsets[i * grid.step]) * grid.scales[i * grid.step];
    }
}

static inline void df_portable_normalize(const uint8_t *in, float *out, size_t n, size_t channels,
                                         size_t plane, const float *mean, const float *std) {
    for (size_t c = 0; c < channels; c++) {
        const float centre = mean[c], spread = std[c];
        for (size_t i = 0; i < n; i++)
            out[c * plane + i] = ((float)in[i * channels + c] - centre) / spread;
    }
}

/* Like the CPUs' own conversions, both directions make a NaN quiet and keep its payload. */
static inline void df_portable_from_float16(const uint16_t *in, float *out, size_t n) {
    for (size_t i = 0; i < n; i++) {
        uint32_t sign = (uint32_t)(in[i] & 0x8000) << 16, rest = in[i] & 0x7FFF, bits;
        if (rest >= 0x7C00) bits = 0x7F800000 | rest << 13 | (rest > 0x7C00 ? 0x400000 : 0);
        else if (rest >= 0x400) bits = (rest << 13) + ((127 - 15) << 23);
        else bits = df_float_bits((float)rest * 0x1p-24f);
        out[i] = df_bits_float(sign | bits);
    }
}

static inline void df_portable_to_float16(const float *in, uint16_t *out, size_t n) {
    for (size_t i = 0; i < n; i++) {
        uint32_t bits = df_float_bits(in[i]), rest = bits & 0x7FFFFFFF, half;
        if (rest > 0x7F800000) half = 0x7E00 | (rest >> 13 & 0x3FF);
        else if (rest >= df_float_bits(65520.0f)) half = 0x7C00;
        else if (rest >= df_float_bits(0x1p-14f))
            half = (rest - ((127 - 15) << 23) + 0xFFF + (rest >> 13 & 1)) >> 13;
        else /* Floats next to 0.5 lie as far apart as float16's subnormals do. */
            half = df_float_bits(df_bits_float(rest) + 0.5f) - df_float_bits(0.5f);
        out[i] = (uint16_t)((bits >> 16 & 0x8000) | half);
    }
}

static const df_loops df_portable_loops = {
    .name = "portable",
    .quantize = df_portable_quantize,
    .dequantize = df_portable_dequantize,
    .quantize32 = df_portable_quantize,
    .dequantize32 = df_portable_dequantize,
    .normalize = df_portable_normalize,
    .from_float16 = df_portable_from_float16,
    .to_float16 = df_portable_to_float16,
};

#endif
