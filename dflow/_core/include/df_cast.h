/* Converts a stretch of contiguous elements between any two types.
 *
 * A float rounds to the nearest, ties to even. An integer wraps around in a narrower one. A float
 * becomes an integer by truncation; out of range it gives the nearest end, and NaN gives 0.
 */
#ifndef DF_CAST_H
#define DF_CAST_H

#include "df_loops.h"
#include "df_scan.h"

/* Loops of a fixed length, which compilers vectorise even at -O2. */
#define DF_CAST_LOOP(From, To, expression)                                     \
    {                                                                          \
        const From *restrict from = in;                                        \
        To *restrict to = out;                                                 \
        size_t i = 0;                                                          \
        for (; i + 16 <= n; i += 16)                                           \
            for (size_t j = 0; j < 16; j++) {                                  \
                From x = from[i + j];                                          \
                to[i + j] = (To)(expression);                                  \
            }                                                                  \
        for (; i < n; i++) {                                                   \
            From x = from[i];                                                  \
            to[i] = (To)(expression);                                          \
        }                                                                      \
        return;                                                                \
    }

#define DF_WRAP(From, To, low, high) DF_CAST_LOOP(From, To, x)
#define DF_SATURATE(From, To, low, high) \
    DF_CAST_LOOP(From, To, x >= (From)(high) ? (high) : x > (From)(low) ? (To)x : x == x ? (low) : 0)

#define DF_DEFINE_CAST(name, From, TO_INTEGER)                                           \
    static void name(const void *restrict in, void *restrict out, size_t n, int type) {  \
        switch (type) {                                                                  \
        case DF_KERNEL_BOOL: DF_CAST_LOOP(From, uint8_t, x != 0)                         \
        case DF_KERNEL_FLOAT32: DF_CAST_LOOP(From, float, x)                             \
        case DF_KERNEL_FLOAT64: DF_CAST_LOOP(From, double, x)                            \
        case DF_KERNEL_INT8: TO_INTEGER(From, int8_t, INT8_MIN, INT8_MAX)                \
        case DF_KERNEL_INT16: TO_INTEGER(From, int16_t, INT16_MIN, INT16_MAX)            \
        case DF_KERNEL_INT32: TO_INTEGER(From, int32_t, INT32_MIN, INT32_MAX)            \
        case DF_KERNEL_INT64: TO_INTEGER(From, int64_t, INT64_MIN, INT64_MAX)            \
        case DF_KERNEL_UINT8: TO_INTEGER(From, uint8_t, 0, UINT8_MAX)                    \
        case DF_KERNEL_UINT16: TO_INTEGER(From, uint16_t, 0, UINT16_MAX)                 \
        case DF_KERNEL_UINT32: TO_INTEGER(From, uint32_t, 0, UINT32_MAX)                 \
        case DF_KERNEL_UINT64: TO_INTEGER(From, uint64_t, 0, UINT64_MAX)                 \
        }                                                                                \
    }

DF_DEFINE_CAST(df_cast_int8, int8_t, DF_WRAP)
DF_DEFINE_CAST(df_cast_int16, int16_t, DF_WRAP)
DF_DEFINE_CAST(df_cast_int32, int32_t, DF_WRAP)
DF_DEFINE_CAST(df_cast_int64, int64_t, DF_WRAP)
DF_DEFINE_CAST(df_cast_uint8, uint8_t, DF_WRAP)
DF_DEFINE_CAST(df_cast_uint16, uint16_t, DF_WRAP)
DF_DEFINE_CAST(df_cast_uint32, uint32_t, DF_WRAP)
DF_DEFINE_CAST(df_cast_uint64, uint64_t, DF_WRAP)
DF_DEFINE_CAST(df_cast_float32, float, DF_SATURATE)
DF_DEFINE_CAST(df_cast_float64, double, DF_SATURATE)

/* Between the types that C has. */
static inline void df_cast_plain(const void *in, int from, void *out, int to, size_t n) {
    switch (from) {
    case DF_KERNEL_INT8: df_cast_int8(in, out, n, to); break;
    case DF_KERNEL_INT16: df_cast_int16(in, out, n, to); break;
    case DF_KERNEL_INT32: df_cast_int32(in, out, n, to); break;
    case DF_KERNEL_INT64: df_cast_int64(in, out, n, to); break;
    case DF_KERNEL_UINT8: df_cast_uint8(in, out, n, to); break;
    case DF_KERNEL_UINT16: df_cast_uint16(in, out, n, to); break;
    case DF_KERNEL_UINT32: df_cast_uint32(in, out, n, to); break;
    case DF_KERNEL_UINT64: df_cast_uint64(in, out, n, to); break;
    case DF_KERNEL_FLOAT32: df_cast_float32(in, out, n, to); break;
    case DF_KERNEL_FLOAT64: df_cast_float64(in, out, n, to); break;
    }
}

static void df_from_bool(const void *restrict in, void *restrict out, size_t n)
    DF_CAST_LOOP(uint8_t, float, x != 0)

static void df_from_bfloat16(const void *restrict in, void *restrict out, size_t n)
    DF_CAST_LOOP(uint16_t, float, df_bits_float((uint32_t)x << 16))

static inline uint32_t df_bfloat16_bits(float x) {
    uint32_t bits = df_float_bits(x);
    return (x == x ? bits + 0x7FFF + (bits >> 16 & 1) : bits | 0x400000) >> 16;
}

static void df_to_bfloat16(const void *restrict in, void *restrict out, size_t n)
    DF_CAST_LOOP(float, uint16_t, df_bfloat16_bits(x))

/* An inexact result gets an odd last bit, so that rounding it again to 16 bits rounds as if once. */
static inline float df_round_to_odd(double x) {
    float nearest = (float)x;
    if (x != x || (double)nearest == x) return nearest;
    bool too_far = x > 0 ? (double)nearest > x : (double)nearest < x;
    return df_bits_float((df_float_bits(nearest) - too_far) | 1);
}

static void df_narrow_float64(const void *restrict in, void *restrict out, size_t n)
    DF_CAST_LOOP(double, float, df_round_to_odd(x))

static inline bool df_is_short_float(int type) {
    return type == DF_KERNEL_FLOAT16 || type == DF_KERNEL_BFLOAT16;
}

static inline void df_cast_to_float32(const df_loops *loops, const void *in, int from, float *out,
                                      size_t n) {
    if (from == DF_KERNEL_FLOAT16) loops->from_float16(in, out, n);
    else if (from == DF_KERNEL_BFLOAT16) df_from_bfloat16(in, out, n);
    else if (from == DF_KERNEL_BOOL) df_from_bool(in, out, n);
    else df_cast_plain(in, from, out, DF_KERNEL_FLOAT32, n);
}

/* At most DF_STRETCH elements. The types that C lacks go through float32. */
static inline void df_cast_stretch(const df_loops *loops, const void *in, int from, void *out,
                                   int to, size_t n) {
    float floats[DF_STRETCH];
    if (from == to) {
        memcpy(out, in, n * df_kernel_itemsize(to));
        return;
    }
    if (to == DF_KERNEL_FLOAT32) {
        df_cast_to_float32(loops, in, from, out, n);
        return;
    }
    if (from != DF_KERNEL_FLOAT32 &&
        (df_is_short_float(from) || df_is_short_float(to) || from == DF_KERNEL_BOOL)) {
        if (from == DF_KERNEL_FLOAT64) df_narrow_float64(in, floats, n);
        else df_cast_to_float32(loops, in, from, floats, n);
        in = floats;
        from = DF_KERNEL_FLOAT32;
    }
    if (to == DF_KERNEL_FLOAT16) loops->to_float16(in, out, n);
    else if (to == DF_KERNEL_BFLOAT16) df_to_bfloat16(in, out, n);
    else df_cast_plain(in, from, out, to, n);
}

#endif
