#include "labels.h"

FB_INLINE void mask_labels(int64_t *restrict labels, const char *restrict mask, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const int64_t label = labels[i];
        labels[i] = mask[i] ? label : FB_NO_LABEL;
    }
}

FB_AVX2 static void avx2_mask_labels(int64_t *labels, const char *mask, int64_t count) {
    mask_labels(labels, mask, count);
}

void fb_mask_labels(int64_t *labels, const char *mask, int64_t count, fb_simd simd) {
    if (simd >= FB_SIMD_AVX2)
        avx2_mask_labels(labels, mask, count);
    else
        mask_labels(labels, mask, count);
}

FB_INLINE void mask_restarts(int64_t *restrict labels, const int64_t *restrict positions,
                             int64_t count) {
    for (int64_t i = 1; i < count; i++) {
        const int64_t label = labels[i];
        labels[i] = (uint64_t)positions[i] == (uint64_t)positions[i - 1] + 1 ? label : FB_NO_LABEL;
    }
}

FB_AVX2 static void avx2_mask_restarts(int64_t *labels, const int64_t *positions, int64_t count) {
    mask_restarts(labels, positions, count);
}

void fb_mask_restarts(int64_t *labels, const int64_t *positions, int64_t count, fb_simd simd) {
    if (count > 0)
        labels[0] = FB_NO_LABEL;
    if (simd >= FB_SIMD_AVX2)
        avx2_mask_restarts(labels, positions, count);
    else
        mask_restarts(labels, positions, count);
}

FB_INLINE int64_t count_negative(const int64_t *values, int64_t count) {
    int64_t negative = 0;
    for (int64_t i = 0; i < count; i++)
        negative += (int64_t)((uint64_t)values[i] >> 63);
    return negative;
}

FB_AVX512 static int64_t avx512_count_negative(const int64_t *values, int64_t count) {
    return count_negative(values, count);
}

int64_t fb_count_negative(const int64_t *values, int64_t count, fb_simd simd) {
    return simd >= FB_SIMD_AVX512 ? avx512_count_negative(values, count)
                                  : count_negative(values, count);
}
