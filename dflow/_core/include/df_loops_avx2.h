/* The loops of df_loops.h for x86-64 CPUs that have AVX2 and F16C. */
#ifndef DF_LOOPS_AVX2_H
#define DF_LOOPS_AVX2_H

#include <cpuid.h>
#include <immintrin.h>
#include <stdlib.h>

#include "df_loops.h"

#define DF_AVX2 static inline __attribute__((target("avx2,f16c")))
#define DF_AVX2_INLINE DF_AVX2 __attribute__((always_inline))

static inline bool df_cpu_has_avx2(void) {
    unsigned a, b, c, d;
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

DF_AVX2_INLINE __m128i df_load128(const void *from) {
    return _mm_loadu_si128((const __m128i *)from);
}

DF_AVX2_INLINE __m256i df_load256(const void *from) {
    return _mm256_loadu_si256((const __m256i *)from);
}

DF_AVX2_INLINE __m256 df_avx2_scales(df_grid grid, size_t i) {
    return grid.step ? _mm256_loadu_ps(grid.scales + i) : _mm256_set1_ps(*grid.scales);
}

DF_AVX2_INLINE __m256i df_avx2_offsets(df_grid grid, size_t i) {
    return grid.step ? df_load256(grid.offsets + i) : _mm256_set1_epi32(*grid.offsets);
}

/* x / scale, with 0 for NaN. A reciprocal would be faster, and would move ties. */
DF_AVX2_INLINE __m256 df_avx2_steps(const float *in, __m256 scales) {
    __m256 steps = _mm256_div_ps(_mm256_loadu_ps(in), scales);
    return _mm256_and_ps(steps, _mm256_cmp_ps(steps, steps, _CMP_ORD_Q));
}

DF_AVX2_INLINE __m256i df_avx2_quantize8(const float *in, size_t i, df_grid grid) {
    __m256i offsets = df_avx2_offsets(grid, i);
    __m256 shift = _mm256_cvtepi32_ps(offsets);
    __m256 steps = df_avx2_steps(in + i, df_avx2_scales(grid, i));
    steps = _mm256_max_ps(steps, _mm256_add_ps(_mm256_set1_ps((float)grid.low), shift));
    steps = _mm256_min_ps(steps, _mm256_add_ps(_mm256_set1_ps((float)grid.high), shift));
    __m256i q = _mm256_sub_epi32(_mm256_cvtps_epi32(steps), offsets);
    return _mm256_and_si256(q, _mm256_set1_epi32((int)grid.mask));
}

/* Packing works within each 128-bit half; the permutations restore the order. */
DF_AVX2_INLINE void df_avx2_store32(char *out, __m256i first, __m256i second, int itemsize) {
    __m256i *to = (__m256i *)out;
    if (itemsize == 1) {
        __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
        __m256i bytes = _mm256_packus_epi16(first, second);
        _mm256_storeu_si256(to, _mm256_permutevar8x32_epi32(bytes, order));
    } else {
        _mm256_storeu_si256(to, _mm256_permute4x64_epi64(first, 0xD8));
        _mm256_storeu_si256(to + 1, _mm256_permute4x64_epi64(second, 0xD8));
    }
}

DF_AVX2_INLINE void df_avx2_quantize_any(const float *in, char *out, size_t i, df_grid grid) {
    __m256i first = _mm256_packus_epi32(df_avx2_quantize8(in, i, grid),
                                        df_avx2_quantize8(in, i + 8, grid));
    __m256i second = _mm256_packus_epi32(df_avx2_quantize8(in, i + 16, grid),
                                         df_avx2_quantize8(in, i + 24, grid));
    df_avx2_store32(out + i * grid.itemsize, first, second, grid.itemsize);
}

/* Sixteen rounded quotients, saturated to int16. NaN and the huge ones of either sign give
 * INT16_MIN. */
DF_AVX2_INLINE __m256i df_avx2_short_steps(const float *in, __m256 scale) {
    return _mm256_packs_epi32(_mm256_cvtps_epi32(_mm256_div_ps(_mm256_loadu_ps(in), scale)),
                              _mm256_cvtps_epi32(_mm256_div_ps(_mm256_loadu_ps(in + 8), scale)));
}

DF_AVX2_INLINE __m256i df_avx2_short_values(__m256i steps, df_grid grid) {
    __m256i q = _mm256_subs_epi16(steps, _mm256_set1_epi16((short)*grid.offsets));
    q = _mm256_max_epi16(q, _mm256_set1_epi16((short)grid.low));
    q = _mm256_min_epi16(q, _mm256_set1_epi16((short)grid.high));
    return _mm256_and_si256(q, _mm256_set1_epi16((short)grid.mask));
}

/* The usual case, bytes with one scale, clamps in 16-bit lanes and so keeps up with the divider. */
DF_AVX2_INLINE void df_avx2_quantize_bytes(const float *in, char *out, size_t i, df_grid grid) {
    __m256 scale = _mm256_set1_ps(*grid.scales);
    __m256i first = df_avx2_short_steps(in + i, scale);
    __m256i second = df_avx2_short_steps(in + i + 16, scale);
    __m256i odd = _mm256_cmpeq_epi16(_mm256_min_epi16(first, second), _mm256_set1_epi16(INT16_MIN));
    if (__builtin_expect(_mm256_movemask_epi8(odd), 0)) {
        df_avx2_quantize_any(in, out, i, grid);
        return;
    }
    df_avx2_store32(out + i, df_avx2_short_values(first, grid), df_avx2_short_values(second, grid), 1);
}

/* A grid with one scale and offset, in copies that no store can alias. Those stay in registers. */
#define DF_UNIFORM(grid)                                                     \
    ((df_grid){&(float){*(grid).scales}, &(int32_t){*(grid).offsets}, 0, (grid).low, (grid).high, \
               (grid).mask, (grid).itemsize})

DF_AVX2 void df_avx2_quantize(const float *in, void *out, size_t n, df_grid grid) {
    const df_grid uniform = DF_UNIFORM(grid);
    size_t i = 0;
    if (grid.step) {
        for (; i + 32 <= n; i += 32) df_avx2_quantize_any(in, out, i, grid);
    } else if (grid.itemsize == 1 && abs(*grid.offsets) <= INT16_MAX - UINT8_MAX) {
        for (; i + 32 <= n; i += 32) df_avx2_quantize_bytes(in, out, i, uniform);
    } else {
        for (; i + 32 <= n; i += 32) df_avx2_quantize_any(in, out, i, uniform);
    }
    df_portable_quantize(in + i, (char *)out + i * grid.itemsize, n - i, df_grid_after(grid, i));
}

/* How far above `low` each value lies, judged by the bits that count. */
DF_AVX2_INLINE __m256i df_avx2_above_low(__m256i stored, df_grid grid) {
    return _mm256_and_si256(_mm256_sub_epi32(stored, _mm256_set1_epi32((int)grid.low)),
                            _mm256_set1_epi32((int)(grid.high - grid.low)));
}

DF_AVX2_INLINE size_t df_avx2_dequantize_all(const char *in, float *out, size_t n, df_grid grid,
                                             size_t itemsize) {
    size_t i = 0;
    for (; i + 8 <= n; i += 8) {
        const char *from = in + i * itemsize;
        __m256i stored = itemsize == 1 ? _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from))
                                       : _mm256_cvtepu16_epi32(df_load128(from));
        __m256i low = _mm256_add_epi32(df_avx2_offsets(grid, i), _mm256_set1_epi32((int)grid.low));
        __m256 steps = _mm256_cvtepi32_ps(_mm256_add_epi32(df_avx2_above_low(stored, grid), low));
        _mm256_storeu_ps(out + i, _mm256_mul_ps(steps, df_avx2_scales(grid, i)));
    }
    return i;
}

DF_AVX2 void df_avx2_dequantize(const void *in, float *out, size_t n, df_grid grid) {
    const df_grid uniform = DF_UNIFORM(grid);
    size_t i = grid.step ? df_avx2_dequantize_all(in, out, n, grid, (size_t)grid.itemsize)
               : grid.itemsize == 1 ? df_avx2_dequantize_all(in, out, n, uniform, 1)
                                    : df_avx2_dequantize_all(in, out, n, uniform, 2);
    df_portable_dequantize((const char *)in + i * grid.itemsize, out + i, n - i,
                           df_grid_after(grid, i));
}

/* 32-bit values go through float64, less 2^31 so that unsigned ones convert like signed ones. */
DF_AVX2 void df_avx2_quantize32(const float *in, void *out, size_t n, df_grid grid) {
    const __m256d low = _mm256_set1_pd((double)grid.low), high = _mm256_set1_pd((double)grid.high);
    const __m256d bias = _mm256_set1_pd(grid.low < 0 ? 0 : 0x1p31);
    const __m128i top = _mm_set1_epi32(grid.low < 0 ? 0 : INT32_MIN);
    size_t i = 0;
    for (; i + 8 <= n; i += 8) {
        __m256 steps = _mm256_round_ps(df_avx2_steps(in + i, df_avx2_scales(grid, i)),
                                       _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
        __m256i offsets = df_avx2_offsets(grid, i);
        for (int half = 0; half < 2; half++) {
            __m128 part = half ? _mm256_extractf128_ps(steps, 1) : _mm256_castps256_ps128(steps);
            __m128i shift =
                half ? _mm256_extracti128_si256(offsets, 1) : _mm256_castsi256_si128(offsets);
            __m256d q = _mm256_sub_pd(_mm256_cvtps_pd(part), _mm256_cvtepi32_pd(shift));
            q = _mm256_sub_pd(_mm256_min_pd(_mm256_max_pd(q, low), high), bias);
            __m128i stored = _mm_and_si128(_mm_xor_si128(_mm256_cvtpd_epi32(q), top),
                                           _mm_set1_epi32((int)grid.mask));
            _mm_storeu_si128((__m128i *)((uint32_t *)out + i) + half, stored);
        }
    }
    df_portable_quantize(in + i, (uint32_t *)out + i, n - i, df_grid_after(grid, i));
}

DF_AVX2_INLINE __m128 df_avx2_sum4(__m128i biased, __m128i offsets, __m256d bias) {
    __m256d q = _mm256_add_pd(_mm256_cvtepi32_pd(biased), bias);
    return _mm256_cvtpd_ps(_mm256_add_pd(q, _mm256_cvtepi32_pd(offsets)));
}

DF_AVX2 void df_avx2_dequantize32(const void *in, float *out, size_t n, df_grid grid) {
    const __m256d bias = _mm256_set1_pd((double)grid.low + 0x1p31);
    size_t i = 0;
    for (; i + 8 <= n; i += 8) {
        __m256i q = _mm256_xor_si256(df_avx2_above_low(df_load256((const uint32_t *)in + i), grid),
                                     _mm256_set1_epi32(INT32_MIN));
        __m256i offsets = df_avx2_offsets(grid, i);
        __m256 steps = _mm256_set_m128(
            df_avx2_sum4(_mm256_extracti128_si256(q, 1), _mm256_extracti128_si256(offsets, 1), bias),
            df_avx2_sum4(_mm256_castsi256_si128(q), _mm256_castsi256_si128(offsets), bias));
        _mm256_storeu_ps(out + i, _mm256_mul_ps(steps, df_avx2_scales(grid, i)));
    }
    df_portable_dequantize((const uint32_t *)in + i, out + i, n - i, df_grid_after(grid, i));
}

/* One channel of `n` pixels, a multiple of 8. Of each 8, the first 4 are picked from their first 16
 * bytes and the others from their last 16, so that no load passes the last pixel. */
DF_AVX2_INLINE void df_avx2_normalize_channel(const uint8_t *in, float *out, size_t n, int channels,
                                              int channel, float mean, float std, bool streams) {
    const int k = channels, back = k == 1 ? 4 : 16 - 4 * k;
    const __m256i pick = _mm256_add_epi32(
        _mm256_setr_epi32(0, k, 2 * k, 3 * k, back, back + k, back + 2 * k, back + 3 * k),
        _mm256_set1_epi32((int)(0x80808000 | (unsigned)channel)));
    const __m256 centre = _mm256_set1_ps(mean), spread = _mm256_set1_ps(std);
    for (size_t i = 0; i < n; i += 8, in += 8 * k) {
        __m256i bytes = k == 1 ? _mm256_broadcastq_epi64(_mm_loadl_epi64((const __m128i *)in))
                               : _mm256_set_m128i(df_load128(in + 8 * k - 16), df_load128(in));
        __m256 x = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(bytes, pick));
        x = _mm256_div_ps(_mm256_sub_ps(x, centre), spread);
        if (streams) _mm256_stream_ps(out + i, x);
        else _mm256_storeu_ps(out + i, x);
    }
}

/* A result of this many bytes would not stay in the cache, so it is written past it. */
#define DF_STREAMED_BYTES (16 << 20)

DF_AVX2 void df_avx2_normalize(const uint8_t *in, float *out, size_t n, size_t channels,
                               size_t plane, const float *mean, const float *std) {
    const size_t done = channels <= 4 ? n / 8 * 8 : 0;
    const bool streams = plane * channels * sizeof(float) >= DF_STREAMED_BYTES && plane % 8 == 0 &&
                         (uintptr_t)out % 32 == 0;
    for (int c = 0, k = (int)channels; done && c < k; c++) {
        if (streams) df_avx2_normalize_channel(in, out + c * plane, done, k, c, mean[c], std[c], 1);
        else df_avx2_normalize_channel(in, out + c * plane, done, k, c, mean[c], std[c], 0);
    }
    if (streams) _mm_sfence();
    df_portable_normalize(in + done * channels, out + done, n - done, channels, plane, mean, std);
}

DF_AVX2 void df_avx2_from_float16(const uint16_t *in, float *out, size_t n) {
    size_t i = 0;
    for (; i + 8 <= n; i += 8) _mm256_storeu_ps(out + i, _mm256_cvtph_ps(df_load128(in + i)));
    df_portable_from_float16(in + i, out + i, n - i);
}

DF_AVX2 void df_avx2_to_float16(const float *in, uint16_t *out, size_t n) {
    size_t i = 0;
    for (; i + 8 <= n; i += 8) {
        __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT);
        _mm_storeu_si128((__m128i *)(out + i), halves);
    }
    df_portable_to_float16(in + i, out + i, n - i);
}

static const df_loops df_avx2_loops = {
    .name = "avx2",
    .quantize = df_avx2_quantize,
    .dequantize = df_avx2_dequantize,
    .quantize32 = df_avx2_quantize32,
    .dequantize32 = df_avx2_dequantize32,
    .normalize = df_avx2_normalize,
    .from_float16 = df_avx2_from_float16,
    .to_float16 = df_avx2_to_float16,
};

#endif
