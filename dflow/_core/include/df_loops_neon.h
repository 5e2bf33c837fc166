/* The loops of df_loops.h for aarch64, where every CPU has NEON. */
#ifndef DF_LOOPS_NEON_H
#define DF_LOOPS_NEON_H

#include <arm_neon.h>

#include "df_loops.h"

static inline float32x4_t df_neon_scales(df_grid grid, size_t i) {
    return grid.step ? vld1q_f32(grid.scales + i) : vld1q_dup_f32(grid.scales);
}

static inline int32x4_t df_neon_offsets(df_grid grid, size_t i) {
    return grid.step ? vld1q_s32(grid.offsets + i) : vld1q_dup_s32(grid.offsets);
}

static inline uint16x4_t df_neon_quantize4(const float *in, size_t i, df_grid grid) {
    /* The conversion rounds half to even, saturates, and gives 0 for NaN. */
    int32x4_t q = vcvtnq_s32_f32(vdivq_f32(vld1q_f32(in + i), df_neon_scales(grid, i)));
    q = vqsubq_s32(q, df_neon_offsets(grid, i));
    q = vminq_s32(vmaxq_s32(q, vdupq_n_s32((int32_t)grid.low)), vdupq_n_s32((int32_t)grid.high));
    return vmovn_u32(vandq_u32(vreinterpretq_u32_s32(q), vdupq_n_u32(grid.mask)));
}

static inline void df_neon_quantize(const float *in, void *out, size_t n, df_grid grid) {
    size_t i = 0;
    for (; i + 8 <= n; i += 8) {
        uint16x8_t q = vcombine_u16(df_neon_quantize4(in, i, grid),
                                    df_neon_quantize4(in, i + 4, grid));
        if (grid.itemsize == 1) vst1_u8((uint8_t *)out + i, vmovn_u16(q));
        else vst1q_u16((uint16_t *)out + i, q);
    }
    df_portable_quantize(in + i, (char *)out + i * grid.itemsize, n - i, df_grid_after(grid, i));
}

static inline void df_neon_dequantize4(uint16x4_t stored, float *out, size_t i, df_grid grid) {
    int32x4_t low = vdupq_n_s32((int32_t)grid.low);
    int32x4_t q = vsubq_s32(vreinterpretq_s32_u32(vmovl_u16(stored)), low);
    q = vaddq_s32(vandq_s32(q, vdupq_n_s32((int32_t)(grid.high - grid.low))), low);
    float32x4_t steps = vcvtq_f32_s32(vaddq_s32(q, df_neon_offsets(grid, i)));
    vst1q_f32(out + i, vmulq_f32(steps, df_neon_scales(grid, i)));
}

static inline void df_neon_dequantize(const void *in, float *out, size_t n, df_grid grid) {
    size_t i = 0;
    for (; i + 8 <= n; i += 8) {
        uint16x8_t stored = grid.itemsize == 1 ? vmovl_u8(vld1_u8((const uint8_t *)in + i))
                                               : vld1q_u16((const uint16_t *)in + i);
        df_neon_dequantize4(vget_low_u16(stored), out, i, grid);
        df_neon_dequantize4(vget_high_u16(stored), out, i + 4, grid);
    }
    df_portable_dequantize((const char *)in + i * grid.itemsize, out + i, n - i,
                           df_grid_after(grid, i));
}

static inline void df_neon_normalize8(uint8x8_t bytes, float *out, float mean, float std) {
    uint16x8_t wide = vmovl_u8(bytes);
    float32x4_t centre = vdupq_n_f32(mean), spread = vdupq_n_f32(std);
    float32x4_t first = vcvtq_f32_u32(vmovl_u16(vget_low_u16(wide)));
    float32x4_t second = vcvtq_f32_u32(vmovl_high_u16(wide));
    vst1q_f32(out, vdivq_f32(vsubq_f32(first, centre), spread));
    vst1q_f32(out + 4, vdivq_f32(vsubq_f32(second, centre), spread));
}

static inline void df_neon_normalize(const uint8_t *in, float *out, size_t n, size_t channels,
                                     size_t plane, const float *mean, const float *std) {
    size_t i = 0;
    if (channels == 1) {
        for (; i + 8 <= n; i += 8) df_neon_normalize8(vld1_u8(in + i), out + i, *mean, *std);
    } else if (channels == 3) {
        for (; i + 8 <= n; i += 8) {
            uint8x8x3_t pixels = vld3_u8(in + 3 * i);
            for (size_t c = 0; c < 3; c++)
                df_neon_normalize8(pixels.val[c], out + c * plane + i, mean[c], std[c]);
        }
    } else if (channels == 4) {
        for (; i + 8 <= n; i += 8) {
            uint8x8x4_t pixels = vld4_u8(in + 4 * i);
            for (size_t c = 0; c < 4; c++)
                df_neon_normalize8(pixels.val[c], out + c * plane + i, mean[c], std[c]);
        }
    }
    df_portable_normalize(in + i * channels, out + i, n - i, channels, plane, mean, std);
}

static inline void df_neon_from_float16(const uint16_t *in, float *out, size_t n) {
    size_t i = 0;
    for (; i + 4 <= n; i += 4)
        vst1q_f32(out + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(in + i))));
    df_portable_from_float16(in + i, out + i, n - i);
}

static inline void df_neon_to_float16(const float *in, uint16_t *out, size_t n) {
    size_t i = 0;
    for (; i + 4 <= n; i += 4)
        vst1_u16(out + i, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(in + i))));
    df_portable_to_float16(in + i, out + i, n - i);
}

static const df_loops df_neon_loops = {
    .name = "neon",
    .quantize = df_neon_quantize,
    .dequantize = df_neon_dequantize,
    .quantize32 = df_portable_quantize,
    .dequantize32 = df_portable_dequantize,
    .normalize = df_neon_normalize,
    .from_float16 = df_neon_from_float16,
    .to_float16 = df_neon_to_float16,
};

#endif
